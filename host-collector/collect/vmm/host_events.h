/* Events over all the threads of a VMM and its vhost workers, guest mode and host mode apart. */
#pragma once

#include "base/notices.h"
#include "collect/vmm/vmm_requests.h"
#include "model/sample.h"

struct host_events;

/* `vmm` and `notices` are borrowed. Counting begins at the first host_events_follow. */
struct host_events *host_events_create(const struct host_vmm *vmm, struct notices *notices);
void host_events_destroy(struct host_events *events);

/* Returns false if a shortage kept an event from being opened. The next call tries again. */
bool host_events_follow(struct host_events *events, const struct host_survey *survey);
/* Sets the reading's events. */
void host_events_read(struct host_events *events, struct host_reading *reading);

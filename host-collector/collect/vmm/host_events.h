/* Events over all the threads of a VMM and its vhost workers, guest mode and host mode apart. */
#pragma once

#include "base/notices.h"
#include "collect/vmm/vmm_requests.h"
#include "model/sample.h"
#include "probe/capacity.h"

struct host_events;

/* The pointers are borrowed. Counting begins at the first host_events_follow. */
struct host_events *host_events_create(const struct host_vmm *vmm, const struct host_counters *counters,
                                       struct notices *notices);
void host_events_destroy(struct host_events *events);

/* Closes the default events that would not fit beside so many of the guest's. */
void host_events_leave_counters(struct host_events *events, size_t for_guest);

/* Returns false if a shortage kept an event from being opened. The next call tries again. */
bool host_events_follow(struct host_events *events, const struct host_survey *survey);
/* Sets the reading's events. */
void host_events_read(struct host_events *events, struct host_reading *reading);

/* A VM from outside: hardware events over all the VMM's threads, and the scheduler's times. */
#pragma once

#include "base/notices.h"
#include "model/sample.h"
#include "privsep/broker.h"

struct host_source;
struct host_vm;

/* Encodes the events, and allows what measuring takes. It fails only for an event that is wrong usage. */
int host_source_plan(struct broker_plan *plan, const event_spec_vec *events, bool are_default,
                     struct error *error);
/* Allows --attribute-steal. A source with such a plan does it. */
void host_source_plan_steal(struct broker_plan *plan);
/*
 * What cannot be measured is explained in `notices`. The pointers are borrowed. `progress` is called from the
 * loop whenever host_vm_is_settled or host_source_is_read may have become true.
 */
struct host_source *host_source_create(struct broker *broker, struct notices *notices, bool per_vcpu,
                                       void (*progress)(void *context), void *context);
void host_source_destroy(struct host_source *source);

/* Stops the default events that would not fit beside so many of a guest's. */
void host_source_leave_counters(struct host_source *source, size_t for_guest);

/* Asks the broker for its part of a tick, after host_vm_read of each VM. */
void host_source_read(struct host_source *source);

/* Whether the broker has answered all that this tick has asked of it. */
bool host_source_is_read(const struct host_source *source);

/*
 * Starts measuring. What cannot be measured is UNMEASURED, or has its status. After a shortage of descriptors
 * or memory it is tried again.
 */
struct host_vm *host_vm_create(struct host_source *source, const struct vm_process *process);
void host_vm_destroy(struct host_vm *vm);
/* False while the broker is looking at threads that may be vCPUs and are not measured yet. */
bool host_vm_is_settled(const struct host_vm *vm);

/* Begins a tick by reading the times. The last read of a run takes extra care to miss nothing. */
void host_vm_read(struct host_vm *vm, bool is_last);
/*
 * Ends the tick, with what the broker has answered and any new vCPUs that a survey has found. It is NULL if
 * nothing can be measured. After the VMM has ended it has the last values.
 */
const struct host_reading *host_vm_finish_reading(struct host_vm *vm);

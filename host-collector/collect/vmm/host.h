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
/* What cannot be measured is explained in `notices`. The pointers are borrowed. */
struct host_source *host_source_create(struct broker *broker, struct notices *notices, bool per_vcpu);
void host_source_destroy(struct host_source *source);

/*
 * Starts measuring. What cannot be measured is UNMEASURED, or has its status. After a shortage of descriptors
 * or memory it is tried again. `surveyed` is called from the loop whenever host_vm_is_settled may have become
 * true.
 */
struct host_vm *host_vm_create(struct host_source *source, const struct vm_process *process,
                               void (*surveyed)(void *context), void *context);
void host_vm_destroy(struct host_vm *vm);
/* Closes the default events that would not fit beside so many of the guest's. */
void host_vm_leave_counters(struct host_vm *vm, size_t for_guest);
/* False while the broker is looking at threads that may be vCPUs and are not measured yet. */
bool host_vm_is_settled(const struct host_vm *vm);

/* Reads the counters and the times. The last read of a run takes extra care to miss nothing. */
void host_vm_read(struct host_vm *vm, bool is_last);
/*
 * The result of the last read, to which a survey that has ended since has added any new vCPUs. It is NULL if
 * nothing can be measured. After the VMM has ended it has the last values.
 */
const struct host_reading *host_vm_reading(const struct host_vm *vm);

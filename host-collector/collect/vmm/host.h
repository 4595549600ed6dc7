/* A VM from outside: hardware events over all the VMM's threads, and the scheduler's times. */
#pragma once

#include "model/sample.h"
#include "privsep/broker.h"

struct host_source;
struct host_vm;

/*
 * Checks the events, and adds what it needs to the plan: call it before broker_create. It fails only for an
 * event that is wrong usage.
 */
struct host_source *host_source_create(const event_spec_vec *events, bool per_vcpu, struct broker_plan *plan,
                                       struct error *error);
void host_source_destroy(struct host_source *source);

/* Something that the user should be told about what is not measured, and why. Each comes once; then NULL. */
const char *host_source_take_notice(struct host_source *source);

/* Starts measuring. What cannot be measured is UNMEASURED, or has its status, and gives a notice. */
struct host_vm *host_vm_create(struct host_source *source, struct broker *broker,
                               const struct vm_process *process);
void host_vm_destroy(struct host_vm *vm);

/* Valid until the next call; NULL if nothing can be measured. After the VMM has gone it gives the last
 * values. */
const struct host_reading *host_vm_read(struct host_vm *vm);

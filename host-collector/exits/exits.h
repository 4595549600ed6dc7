/* Counting the exits of VMs: in the kernel with BPF where that is allowed, else from perf's ring. */
#pragma once

#include <uv.h>

#include "broker/broker.h"
#include "model/exits.h"

struct exits_options {
    enum exits_mode mode; /* not EXITS_OFF */
    bool per_vcpu;
    bool attribute;
};

struct exits_source;
struct exits_vm;

/* Adds what it needs to the plan: call it before broker_create. It opens nothing until the first VM comes. */
struct exits_source *exits_source_create(const struct exits_options *options, struct broker_plan *plan);
/* Destroy its VMs first. Its handles close when the loop next runs. */
void exits_source_destroy(struct exits_source *source);

/* Something that the user should be told about what is not measured, and why. Each comes once; then NULL. */
const char *exits_source_take_notice(struct exits_source *source);

/* Starts counting. NULL, with a notice, if that cannot be done. */
struct exits_vm *exits_vm_create(struct exits_source *source, uv_loop_t *loop, struct broker *broker,
                                 const struct vm_process *vm);
void exits_vm_destroy(struct exits_vm *vm);

/* Cumulative, and valid until the next call. After the VMM has gone it gives the last values. */
const struct exits *exits_vm_read(struct exits_vm *vm);

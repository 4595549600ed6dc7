/* Counting the exits of VMs: in the kernel with BPF where that is allowed, else from perf's ring. */
#pragma once

#include <uv.h>

#include "base/notices.h"
#include "model/devices.h"
#include "model/exits.h"
#include "privsep/broker.h"

struct exits_options {
    enum exits_mode mode; /* not EXITS_OFF */
    bool per_vcpu;
    bool attribute;
};

struct exits_source;
struct exits_vm;

/* Allows what counting takes. The environment variables that choose the method are read here. */
void exits_source_plan(struct broker_plan *plan, const struct exits_options *options,
                       struct notices *notices);
/* It opens nothing until the first VM comes. What is not measured is explained in `notices`. The pointers are
 * borrowed. */
struct exits_source *exits_source_create(const struct exits_options *options, uv_loop_t *loop,
                                         struct broker *broker, struct notices *notices);
/* Destroy its VMs first. Its handles close when the loop next runs. NULL is ignored. */
void exits_source_destroy(struct exits_source *source);

/*
 * Has the broker start counting. A failure gets a notice, and after a shortage the next reads try again.
 * `settled` is called from the loop at the end of each attempt.
 */
struct exits_vm *exits_vm_create(struct exits_source *source, const struct vm_process *vm,
                                 void (*settled)(void *context), void *context);
void exits_vm_destroy(struct exits_vm *vm);

/* False during the first attempt. */
bool exits_vm_is_settled(const struct exits_vm *vm);
bool exits_vm_is_counting(const struct exits_vm *vm);

/*
 * Cumulative, and valid until the next call; or NULL if they cannot be read right now. After the VMM has
 * ended it gives the last values.
 */
const struct exits *exits_vm_read(struct exits_vm *vm);
/* The moment up to which the last reading counts, by CLOCK_MONOTONIC_RAW. */
uint64_t exits_vm_read_ns(const struct exits_vm *vm);

/* One exit, for attribution. */
struct single_exit {
    uint64_t time_ns; /* CLOCK_MONOTONIC_RAW */
    uint32_t tid;
    uint32_t reason; /* an index into the reasons of this and every later reading */
};

/*
 * Has `listener` told of each exit, in the order of time, or stops that if it is NULL. It needs the option
 * `attribute`, and returns false, with a notice, if exits cannot be followed one by one. Some may be missed.
 */
typedef void exits_listener(void *context, const struct single_exit *exit);
bool exits_vm_listen(struct exits_vm *vm, exits_listener *listener, void *context);
/* Tells the listener of the exits up to now. */
void exits_vm_flush(struct exits_vm *vm);
/* The vCPU that a thread runs, from 0; or UINT32_MAX. */
uint32_t exits_vm_vcpu_of(struct exits_vm *vm, uint32_t tid);

/* Takes the guest's list, by which the details of exits are named. */
void exits_vm_set_devices(struct exits_vm *vm, device_range_vec *devices);

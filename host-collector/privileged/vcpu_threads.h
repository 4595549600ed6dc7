/* Which thread of a VMM runs which vCPU. */
#pragma once

#include <sys/types.h>

#include "privsep/vm_process.h"

#define VCPU_UNNUMBERED UINT32_MAX

struct vcpu_thread {
    pid_t tid;
    /*
     * The vCPU's place among the VM's, from 0; or VCPU_UNNUMBERED for a thread that is known to run a vCPU,
     * but not which. It is not KVM's own vcpu_id, which on x86 is an APIC id and may have gaps.
     */
    uint32_t vcpu;
};

typedef VEC(struct vcpu_thread) vcpu_thread_vec;

/*
 * Replaces `threads` with those of the VM that are known to run a vCPU, and returns whether they are all of
 * them. What is not known now often is later. It looks into the VMM, so call it from a broker_service; it
 * reads a few files for each thread, so do not call it at every tick.
 */
bool vcpu_threads_find(const struct vm_process *vm, vcpu_thread_vec *threads);

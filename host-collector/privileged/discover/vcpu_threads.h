/* Which thread of a VMM runs which vCPU. */
#pragma once

#include <sys/types.h>

#include "privsep/requests.h"
#include "privsep/vm_process.h"

struct vcpu_thread {
    pid_t tid;
    uint32_t vcpu; /* as in struct surveyed_thread */
};

typedef VEC(struct vcpu_thread) vcpu_thread_vec;

/*
 * Replaces `threads` with those of the VM that are known to run a vCPU, and returns whether they are all of
 * them. What is not known now often is later. It reads a few files for each thread.
 */
bool vcpu_threads_find(const struct vm_process *vm, vcpu_thread_vec *threads);

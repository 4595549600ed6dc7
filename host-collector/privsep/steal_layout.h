/* What steal.bpf.c and the broker share, and what the broker tells the main process of it. */
#pragma once

#include <linux/types.h>

enum {
    STEAL_VCPUS = 16384,   /* with the VMMs' helper threads */
    STEAL_CHARGES = 65536, /* pairs of a VM and a holder, in one interval */
    STEAL_HISTORY = 32     /* a power of two */
};

/* Added to a VMM's pid for its threads that are no vCPUs. */
#define STEAL_OF_HELPER 0x80000000U

struct steal_vcpu {
    __u32 vmm;        /* its process */
    __u32 is_blocked; /* it left its CPU for an uninterruptible sleep */
    __u32 cpu;        /* on whose run queue it is, plus one; 0 until it has been seen */
    __u64 since_ns;   /* when it last left a CPU or woke, or 0 */
};

enum {
    STEAL_IDLE,
    STEAL_KERNEL,
    STEAL_PROCESS,
    STEAL_OWN_VCPU,
    STEAL_OWN_VMM,
    STEAL_UNSEEN, /* older than the history */
    STEAL_BLOCKED,
};

struct steal_key {
    __u32 vmm;    /* whose vCPU waited */
    __u32 holder; /* the pid of what held the CPU */
    __u32 kind;
};

struct steal_charge {
    __u64 wait_ns;
    char comm[16];
};

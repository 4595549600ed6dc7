/* What cpu_counters.bpf.c and the broker share, and what the broker tells the main process of it. */
#pragma once

#include <linux/types.h>

enum {
    HOST_EVENT_VMS = 4096,
    HOST_EVENT_GROUPS_MAX = 256,
    GROUP_MEMBERS_MAX = 2,
    /* On each CPU a group has its members and then its clock, which runs only while the group is counting. */
    GROUP_COUNTERS = GROUP_MEMBERS_MAX + 1,
};

/* Fixed when the program is loaded. */
struct group_settings {
    __u32 groups;
    __u8 members[HOST_EVENT_GROUPS_MAX];
    __u8 has_clock[HOST_EVENT_GROUPS_MAX];
};

/* What a group has counted while a VM's threads were on a CPU. */
struct group_total {
    __u64 values[GROUP_MEMBERS_MAX];
    __u64 run_ns;
    __u64 missed_ns; /* the part of that in which the group was not counting */
};

/* A CPU's present slice: the time since its counters were last read. It fills a cache line. */
struct cpu_slice {
    __u64 vm; /* the slot of the VM that is running, plus one; or 0 */
    __u64 start_ns, start_clock;
    __u64 padding[5];
};

/*
 * What counting.bpf.c and the agent share.
 *
 * The program charges each stretch of a CPU's time, and what the CPU's counters counted in it, to an account.
 * It knows nothing of targets: the agent binds processes to accounts. When a process starts, changes its name
 * or moves to another cgroup, the program gives it a provisional account at once and reports that. The agent
 * decides later whose counts those are.
 */
#pragma once

#include <linux/types.h>

enum {
    SHARED_HARDWARE_MAX = 32, /* counters */
    SHARED_SOFTWARE_MAX = 64,
    /*
     * A reference to an account has its index in the low bits, and above them a number that changes when the
     * account is reused. 0 is no account.
     */
    SHARED_INDEX_MASK = 0xffff,
    SHARED_MACHINE_ACCOUNT = 1, /* the index and reference of the account of everything, idle time included */
    SHARED_THREAD_KEY = 1 << 30, /* added to a thread's id, to tell it from its process in `owners` */
    SHARED_SHORT_TEXT = 256,
    SHARED_LONG_TEXT = 4096,
    SHARED_NAME_SIZE = 64,
    SHARED_PRODUCT_UNIT = 1 << 10, /* of the squares and products in an account */
    SHARED_BUDGET_UNIT = 1 << 16,  /* a budget of all the time */
};

/* When an account's hardware counters are read. */
enum {
    SHARED_READ_NEVER,
    SHARED_READ_IN_BUDGET,
    SHARED_READ_ALWAYS,
    SHARED_READ_DEFAULT
};

/* An account's words. The hardware counters follow, and then one word for each software counter. */
enum {
    SHARED_CPU_NS,
    SHARED_SWITCHES,
    SHARED_RAN_NS, /* the scheduler's figure, which excludes stolen time */
    SHARED_WAIT_NS,
    SHARED_IO_NS,
    SHARED_SKIPPED, /* the stretches for which hardware counters were not read */
    SHARED_SKIPPED_NS,
    /* Sums over the stretches that were read in place of N, each taken N - 1 times. */
    SHARED_EXTRA_STRETCHES,
    SHARED_EXTRA_NS,
    SHARED_EXTRA_SQUARES, /* length times length */
    SHARED_COUNTERS,
};

/* The words of a hardware counter. */
enum {
    SHARED_RAW,
    SHARED_EXTRA,          /* as SHARED_EXTRA_NS */
    SHARED_EXTRA_PRODUCTS, /* count times length */
    SHARED_LOST_NS,        /* the time for which it was read but was not on the PMU */
    SHARED_HARDWARE_WORDS,
};

struct shared_account {
    __u32 reference;
    __u16 open; /* if 0, no thread starts to run under it any more */
    __u16 reads;
    __u64 words[];
};

/* Byte offsets in the kernel's structs. 0 is unknown. */
struct shared_offsets {
    __u32 state, in_iowait, in_iowait_mask, runtime, group_leader, thread_pid, mm; /* of task_struct */
    __u32 pid_level, pid_numbers, upid_size, upid_namespace, namespace_inode;
    __u32 arg_start, arg_end, exe_file, file_dentry, dentry_name;
};

/* Fixed when the program is loaded. */
struct shared_settings {
    struct shared_offsets offsets;
    __u32 hardware_slots, software_slots;
    __u32 ring_size;
    __u32 lacks_times;     /* BPF cannot read how long a counter ran, so hardware counters are pinned */
    __u32 namespace_inode; /* of the agent's pid namespace; 0 for the first one */
};

struct shared_control {
    /* Written by the agent. */
    __u64 software_mask, hardware_mask; /* the slots that are in use */
    __u32 tid_offset, pid_offset;       /* of pid and tgid in task_struct */
    __u32 default_reads, budget;
    __u32 counts_machine, wants_long_text, wants_wakeup;
    /* Written by the program. */
    __u32 namespace_level;
    __u64 lost_events, untimed_threads;
};

struct shared_mark {
    __u64 count, enabled_ns, running_ns;
};

/* The start of a stretch of a CPU's time. */
struct shared_stretch {
    __u32 account;
    __u32 weight; /* how many stretches its hardware counts stand for; 0 if they are not read */
    __u64 since_ns, switches;
    __u64 software_mask, hardware_mask; /* the marks that are valid */
    struct shared_mark hardware[SHARED_HARDWARE_MAX];
    __u64 software[SHARED_SOFTWARE_MAX];
};

struct shared_cpu {
    __u64 switches;
    __u64 task;       /* the running thread, as far as the program has seen */
    __u64 runtime_ns; /* of that thread, when it was last charged */
    __u32 idle, changing;
    /* The budget. */
    __s64 credit_ns;
    __u64 busy_since_ns, busy_ns, credited_ns;
    __u32 block_size, block_position, block_choice;
    __u32 read_ns; /* what it takes to read the hardware counters once */
    /* What the program itself has cost. */
    __u64 runs, own_ns, hardware_reads;
    struct shared_stretch current, machine;
} __attribute__((aligned(64)));

/* The value for a process or a thread in `owners`. */
struct shared_owner {
    __u32 account, provisional;
    __u32 split, unused; /* some of the process's threads have entries of their own */
    __u64 since_ns;
};

enum {
    SHARED_THREAD_IDLE,
    SHARED_THREAD_WAITS,
    SHARED_THREAD_IN_IO
};

/* The value for a watched task in `threads`. */
struct shared_thread {
    __u64 since_ns; /* when it left its CPU, or woke */
    __u32 state, account;
};

enum {
    SHARED_FORK,
    SHARED_RENAME,
    SHARED_EXEC,
    SHARED_MOVE,
    SHARED_EXIT,
    SHARED_THREAD_ACCOUNT
};

struct shared_event {
    __u64 time_ns;
    __u32 kind, pid, tid, parent_pid, parent_tid;
    __u32 key, account; /* the provisional account that this key of `owners` now has, or 0 */
    __u32 text_size;
    char comm[16];
};

/* SHARED_EXEC has the arguments in `text`, and SHARED_MOVE the cgroup's path. */
struct shared_text_event {
    struct shared_event event;
    char executable[SHARED_NAME_SIZE];
    char text[];
};

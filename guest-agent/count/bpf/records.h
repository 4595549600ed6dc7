/*
 * What counting.bpf.c and the agent share.
 *
 * The programs know nothing of targets, and keep nothing for a task. They only report cumulative figures: a
 * thread's from the kernel's own accounting, and a CPU's from its counters. The agent takes the differences.
 */
#pragma once

#include <linux/types.h>

enum {
    RECORD_COUNTERS_MAX = 96,
    RECORD_SHORT_TEXT = 256,
    RECORD_LONG_TEXT = 4096,
    RECORD_NAME_SIZE = 64,
    RECORD_RINGS_MAX = 16,
    RECORD_TAGS = 4096,
    RECORD_FOREIGN_PID = 0x7fffffff, /* of a task outside the agent's pid namespace */
};

enum record_kind {
    RECORD_SWITCH,
    RECORD_CUT,      /* the end of a slice without a switch */
    RECORD_SNAPSHOT, /* of a thread, and nothing else */
    RECORD_FORK,
    RECORD_RENAME,
    RECORD_EXEC,
    RECORD_MOVE, /* to another cgroup */
    RECORD_EXIT,
    RECORD_FREE, /* a process's last figures, which include the end of its exit */
    RECORD_KINDS,
};

enum {
    RECORD_HAS_CPU = 1 << 0,
    RECORD_HAS_THREAD = 1 << 1,
    RECORD_EXITING = 1 << 2,
    RECORD_NEXT_WAS_IN_IO = 1 << 3,
    RECORD_MAY_DETACH = 1 << 4,    /* the exec may have made the kernel drop the task's perf events */
    RECORD_PATH_REVERSED = 1 << 5, /* the text has the names of the cgroup and of its ancestors */
};

enum thread_state {
    THREAD_RUNNING,
    THREAD_QUEUED,
    THREAD_ASLEEP,
    THREAD_IN_IO,
    THREAD_STOPPED, /* by a signal, a tracer or the freezer */
    THREAD_BLOCKED, /* in any other uninterruptible sleep */
    /* It waits in libaio or io_uring. That can be for a disk, for a socket or for nothing. */
    THREAD_AWAITS_COMPLETIONS,
};

/* As in struct task_struct, since the thread was created. */
struct thread_usage {
    __u64 run_ns, wait_ns;
    __u64 sleeps, preemptions, minor_faults, major_faults, migrations;
    __u64 kernel_ns; /* most kernels only sample it, at their tick */
    __u64 read_bytes, write_bytes;
};

struct record_thread {
    struct thread_usage usage;
    /* By the scheduler's clock, the start of the time in `state` that `usage` does not have yet; or 0. */
    __u64 since;
    __u64 start_ns, cgroup_id, leader;
    __u32 tid, threads; /* those of its process that have not begun to exit */
    __u32 tag;          /* see struct counting_control */
    __u16 allowed_cpus;
    __u8 state;
    /*
     * The thread is asleep, but the kernel has it as waiting for a CPU. From Linux 6.12 that happens when a
     * thread is migrated while its dequeue is delayed (sched_info_enqueue).
     */
    __u8 has_false_wait;
    __u64 comm[2];
};

/* One slice of a CPU's time ends, and the next one starts. */
struct record_cpu {
    __u64 next_task;
    __u64 steal_ns;    /* by the steal clock; without one, what the scheduler has left out of run times */
    __u64 waited_ns;   /* by the next task, in the run queue */
    __u64 away_ns;     /* from the start of the next task's last slice until it was queued again */
    __u64 next_run_ns; /* its run time so far; 0 in a cut */
    __u32 next_pid, sequence;
    __u32 probe_ns; /* what it took to write this CPU's previous record */
    __u32 counter_count;
};

/* Of those threads of a process that have ended. */
struct record_ended {
    __u64 run_ns, sleeps, preemptions, minor_faults, major_faults;
};

struct record_fork {
    __u32 parent_pid, parent_tid;
};

struct record_text {
    char executable[RECORD_NAME_SIZE];
    char text[RECORD_LONG_TEXT]; /* an exec's arguments, or a cgroup's path */
};

/* A record ends after the last part that it has. */
struct record {
    __u64 time_ns; /* CLOCK_MONOTONIC */
    __u64 task;    /* its address, which unlike its id stays the same through an exec */
    __u32 pid;
    __u16 size, cpu_number;
    __u32 kind, flags;
    union {
        struct record_cpu cpu;
        struct record_ended ended; /* in a listing, for the main thread */
    };
    struct record_thread thread;
    /* Counters that could not be read have an errno value, negated. A fork or a text takes their place. */
    __u64 counters[];
};

/* Fixed when the programs are loaded. */
struct counting_settings {
    __u32 ring_mask, ring_shift; /* the number of rings less one, and the logarithm of their size */
    __u32 namespace_inode;       /* of the agent's pid namespace; 0 for the first one */
    /* From a CPU's run queue to its steal clock, or to a pointer to that; 0 if it is not known. */
    __u32 steal_is_indirect;
    __s64 steal_distance;
    /* The numbers of the system calls that only wait for a disk, and of those that wait for libaio. */
    __s32 syncing_calls[4], collecting_calls[2];
};

/* Read by all CPUs, and seldom written. */
struct counting_control {
    __u32 is_tracing; /* the scheduler program is attached */
    __u32 counter_count;
    __u32 wants_long_text, wants_threads;
    __u32 wants_wakeup; /* at the next fork, exec, rename, move or exit */
    /* Set by vmperf_calibrate. */
    __u32 namespace_level, has_false_waits;
    __u32 has_steal, excludes_steal; /* the second: the scheduler leaves it out of run times */
    __u64 clock_offset_ns;           /* CLOCK_MONOTONIC less the scheduler's clock */
    /*
     * The processes that are in no target, at the index of their pid. No counter is read for them. A tag has
     * the pid and the number of its execs, so that an exec voids it.
     */
    __u32 tags[RECORD_TAGS];
};

/* Written by one CPU. */
struct counting_cpu {
    __u64 task; /* the one that runs, as far as the scheduler program has seen */
    __u32 sequence, probe_ns;
    __u64 hook_ns; /* in the programs that report forks, execs and exits */
    __u64 lost_events, lost_slices;
} __attribute__((aligned(64)));

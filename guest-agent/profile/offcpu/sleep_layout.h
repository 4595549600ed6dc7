/* What sleep.bpf.c shares with the agent. */
#pragma once

#include <linux/types.h>

enum {
    SLEEP_SITES = 8,
    SLEEP_REGISTER_WORDS = 34,
    SLEEP_KERNEL_FRAMES = 32,
};

struct sleep_settings {
    /* A token bucket for each CPU limits the stacks that are taken. */
    __u64 token_ns, bucket_tokens;
    __u32 register_bytes; /* of struct pt_regs */
};

/*
 * A place where a thread sleeps, told apart by its user-mode program counter and stack pointer. Usually that
 * is one stack, but it can be several.
 */
struct sleep_site {
    __u32 tag;
    __u32 recent; /* its sleeps; halved about every 130 ms */
    __u64
        skipped_ns; /* the length of its sleeps whose stack was not taken. Once it has some, its tag stays */
};

enum sleeper_state {
    SLEEPER_RUNNING,
    SLEEPER_ASLEEP,
    SLEEPER_RUNNABLE,
    SLEEPER_ENDED, /* by exit or exec, or because the profile has ended */
};

/* One thread. Its counts and times are cumulative, and lack what has passed since `changed_ns`. */
struct sleeper {
    __u32 pid, tid;
    __u64 since_ns; /* when it was first seen; a different value means a different thread */
    __u64 changed_ns;
    __u64 run_ns; /* the kernel's figure when it last left a CPU */
    __u64 sleeps, sampled_sleeps;
    __u64 sampled_ns; /* the length of the sleeps whose stack was taken */
    __u64 waited_ns;  /* for a CPU */
    __u32 one_in; /* the latest sleep's stack was taken with a chance of one in so many; 0 if it was not */
    __u32 decay_period;
    __u8 state, site, is_kernel_thread;
    __u8 unused[5];
    struct sleep_site sites[SLEEP_SITES];
};

/* A thread that was already asleep when it was first seen. */
struct sleep_snapshot {
    struct sleeper sleeper;
    __u64 registers[SLEEP_REGISTER_WORDS];
    __u64 kernel_count, kernel_chain[SLEEP_KERNEL_FRAMES];
};

/* Notes who held the CPU while a thread waited for it. */
#pragma once

#include "count/bpf/threads.h"

enum {
    HOLDERS_ENDED = 128,
    HOLDERS_ENDED_TALLIES = 4
};

/* A wait often outlasts the short-lived processes that it was behind, so the last of those are remembered. */
struct ended_holder {
    uint32_t pid;
    char name[PROCESS_NAME_SIZE];
    const struct tally *tallies[HOLDERS_ENDED_TALLIES]; /* only to be compared */
};

struct holders {
    const struct threads *threads;
    const struct map *processes;      /* the tracker's */
    const struct ended_holder *ended; /* HOLDERS_ENDED of them, at the index of their pid */
};

struct thread_wait {
    uint64_t from_ns, to_ns;
    double weight; /* how many waits it stands for */
};

/* For the exit of a main thread, before the tracker has been told of it. */
void holders_note_exit(struct ended_holder ended[HOLDERS_ENDED], const struct thread *thread,
                       const struct map *processes);
/* Adds to the `holders` of the thread's tallies. Idle time is a row of the kind ROW_KERNEL. */
void holders_add_wait(const struct holders *holders, const struct thread *thread, struct thread_wait wait,
                      const struct cpu_slices *cpu, const struct slice_rules *rules);

/* Notes who held the CPU while a thread waited for it. */
#pragma once

#include "count/bpf/threads.h"

struct thread_wait {
    uint64_t from_ns, to_ns;
    double weight; /* how many waits it stands for */
};

/* Adds to the `holders` of the thread's tallies. `processes` are the tracker's. */
void holders_add_wait(const struct thread *thread, struct thread_wait wait, const struct cpu_slices *cpu,
                      const struct slice_rules *rules, const struct map *processes);

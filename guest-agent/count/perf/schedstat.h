/* Adds up a target's scheduler statistics from /proc, where no BPF program times its threads. */
#pragma once

#include "base/pressure.h"
#include "count/times/split.h"
#include "tasks/selection.h"

/* All zeroes is a meter that has not been read. */
struct schedstat_meter {
    struct map processes; /* by pid */
    uint64_t ran_ns, wait_ns, io_ns, switches;
    uint64_t read_ns, next_ns;
    struct pressure_meter pressure;
    uint64_t seen_cpu_ns; /* the target's CPU time at the last reading */
    bool unusable;
};

void schedstat_meter_deinit(struct schedstat_meter *meter);

/*
 * Completes `times`, whose `cpu_ns` is set. A thread's statistics end with it, so the waits become UNMEASURED
 * once over a tenth of the target's CPU time is in threads that were not read.
 */
void schedstat_meter_read(struct schedstat_meter *meter, const struct selection *selection, size_t target,
                          uint64_t steal_ns, struct thread_times *times);

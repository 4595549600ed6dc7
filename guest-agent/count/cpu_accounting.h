/* A target's time in user mode and in kernel mode, from /proc or from its cgroup's cpu.stat. */
#pragma once

#include "base/map.h"
#include "tasks/selection.h"

struct cpu_times {
    uint64_t user_ns, system_ns;
};

/* All zeroes is one that has not been read. */
struct cpu_accounting {
    uint64_t read_ns; /* CLOCK_MONOTONIC, or 0 */
    bool has_whole;
    size_t cgroups;         /* how many `whole` is the sum of */
    struct cpu_times whole; /* of the machine or the cgroup */
    struct map processes;   /* by pid */
    /* What ended processes had used at their last read. It comes again when their parents wait for them. */
    struct cpu_times owed;
};

struct cpu_rise {
    uint64_t user_ns, system_ns;
    bool by_process; /* it is a sum over processes */
    bool may_lack;   /* a process has ended, or was running before it was first read */
};

/* What the target has used since the last call. The first call only takes the baseline. */
struct cpu_rise cpu_accounting_advance(struct cpu_accounting *accounting, const struct selection *selection,
                                       size_t target);
void cpu_accounting_deinit(struct cpu_accounting *accounting);

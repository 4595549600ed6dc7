/* Estimates which processes a target's threads waited behind in the guest's run queues. */
#pragma once

#include <sched.h>

#include "count/times/split.h"
#include "tasks/selection.h"

struct rival {
    pid_t pid;
    cpu_set_t cpus; /* where it may have run */
    char name[PROCESS_NAME_SIZE];
    uint64_t recent_ns;
};

/* The busiest processes of the guest, for all targets of a watch. All zeroes has not been measured. */
struct rivals {
    struct map cpu_ns; /* by pid */
    uint64_t measured_ns, span_ns;
    VEC(struct rival) busiest;
};

void rivals_deinit(struct rivals *rivals);
/* A target's times as of when its wait was last divided among holders. All zeroes is a new target. */
struct rivals_mark {
    uint64_t time_ns, cpu_ns, wait_ns;
};

/*
 * Divides the wait since the mark among the names that ran on CPUs that the target may use, by their CPU
 * time. The target's own threads are among them if it had more runnable ones than it has CPUs. The result is
 * for target_times_read.
 */
void rivals_find_holders(struct rivals *rivals, const struct selection *selection, size_t target,
                         const struct thread_times *times, struct rivals_mark *mark, share_vec *holders);

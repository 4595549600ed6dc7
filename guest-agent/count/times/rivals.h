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
/* Measures the processes, unless that was just done. Returns false if there is no recent span to go by yet.
 */
bool rivals_measure(struct rivals *rivals, const struct selection *selection);

/*
 * Shares out `queued_ns` among the names that ran on CPUs that the target may use, by their CPU time. The
 * target's own threads are among them if it had more runnable ones, `threads`, than it has CPUs.
 */
void rivals_blame(const struct rivals *rivals, const struct selection *selection, size_t target,
                  uint64_t queued_ns, double threads, share_vec *waited_for);

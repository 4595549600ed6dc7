/* Turns what a counting method knows of a target's threads into the parts of its time, with who is behind
 * them. */
#pragma once

#include "count/times/busy.h"
#include "count/times/limits.h"
#include "count/times/quota.h"

/* What all targets of a watch share. */
struct watch_times {
    struct busy_meter busy;
    struct machine_span span;            /* up to the latest reading */
    uint64_t busy_ns, idle_ns, steal_ns; /* since the start */
    bool is_measured;
    cgroup_hierarchy_vec hierarchies;
};

void watch_times_init(struct watch_times *times);
void watch_times_deinit(struct watch_times *times);
/* Call it once for each reading, before the targets are read. */
void watch_times_advance(struct watch_times *times);

/* All zeroes is a target that has done nothing. */
struct target_times {
    struct time_split split;
    struct quota_meter quota;
    struct limit_meter limits;
    struct list waited_for, reported;
    /* As of when the queued time was last divided among holders. */
    uint64_t blamed_ns, blamed_queued_ns, blamed_throttled_ns;
    uint64_t queued_idle_ns;
};

void target_times_deinit(struct target_times *times);
/*
 * Sets the reading's parts of time and its lists. `holders` estimates for how long each process held the CPU
 * while the target waited, with idle time as a row of the kind ROW_KERNEL. If it is empty, the wait is left
 * to the holders of the next reading.
 */
void target_times_read(struct target_times *times, struct watch_times *watch,
                       const struct selection *selection, size_t target, const struct thread_times *threads,
                       const struct list *holders, struct target_reading *reading);

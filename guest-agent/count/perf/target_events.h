/* One part of a plan's events, opened on all that belongs to a target, apart from single threads. */
#pragma once

#include "count/perf/cpu_counting.h"
#include "count/perf/task_counting.h"
#include "count/target/counted_target.h"

/* All zeroes is closed. */
struct target_events {
    struct counted_target *target;
    enum plan_part part;
    struct event_counts *total;
    /* At most one of these two fills the total. */
    VEC(struct cpu_counting *) by_cpu;
    struct task_counting *by_task;
    /* Inherited counts cannot be split by process, so the rows of such a target need separate counters. */
    struct task_counting *for_rows;
    enum event_status status; /* of all its events, if nothing could be opened */
    bool new_cgroup;          /* processes ran in the cgroup before its counters were opened */
};

/* For a target that has no process or cgroup yet. */
void target_events_open(struct target_events *events, struct counted_target *target, enum plan_part part,
                        struct event_counts *total);
/* After that, for a target that has. */
void target_events_catch_up(struct target_events *events);
/* Discards counts that have not been collected. */
void target_events_close(struct target_events *events);

void target_events_change(struct target_events *events, const struct target_change *change);
/* As in struct counting_method_calls. */
uint64_t target_events_work(struct target_events *events, uint64_t deadline_ns);
void target_events_collect(struct target_events *events);
enum event_status target_events_status(const struct target_events *events);

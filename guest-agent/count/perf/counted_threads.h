/*
 * The threads of a target that have counters of their own: for their rows, or because the target has only
 * some threads of their process.
 */
#pragma once

#include "count/perf/counter_set.h"
#include "count/target/counted_target.h"

struct counted_threads {
    struct counted_target *target;
    struct map by_tid;
    bool has_windowed_part;   /* at the moment */
    bool has_chosen;          /* the target has had only some threads of a process */
    enum event_status status; /* of all the target's events, if such a thread could not be counted */
    struct event_counts delta;
};

void counted_threads_init(struct counted_threads *threads, struct counted_target *target);
void counted_threads_deinit(struct counted_threads *threads);

void counted_threads_change(struct counted_threads *threads, const struct target_change *change);
/* Checks the list against /proc, for when there are no task events. */
void counted_threads_refresh(struct counted_threads *threads);
/* Opens or closes PART_WINDOWED on each thread. */
void counted_threads_set_windowed(struct counted_threads *threads, bool is_open);
void counted_threads_collect(struct counted_threads *threads);
/* The number of the target's threads, or UNMEASURED if the selection's number is right. */
uint64_t counted_threads_in_target(const struct counted_threads *threads);

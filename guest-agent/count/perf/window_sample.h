/* Completes the hardware counts of a target or a row for the time between windows. It does no I/O. */
#pragma once

#include "count/budget/estimate.h"
#include "count/perf/switch_cost.h"
#include "count/target/event_counts.h"

struct sampled_event {
    struct reading last;
    struct estimate estimate;
    struct activity gap;
};

struct window_sample {
    uint64_t time_ns, cpu_ns, switches; /* at the end of the last span */
    struct sampled_event events[];
};

/* How the hardware events were counted in a span. */
struct window_state {
    bool is_open;
    double weight; /* as in struct window_calls */
    size_t cpus;   /* online */
};

/* The caller frees it. */
struct window_sample *window_sample_create(const struct event_plan *plan);
/* For when the counts have been cleared. */
void window_sample_clear(struct window_sample *sample, const struct event_plan *plan);

/* Call it with counts that are up to date, before the state changes. Returns the switches since the last
 * call. */
uint64_t window_sample_end_span(struct window_sample *sample, const struct event_counts *counts,
                                const struct event_plan *plan, const struct switch_cost *cost,
                                struct window_state state);
/* Call it right after that, for a reading. Returns the CPU time that it has made up for. */
uint64_t window_sample_fill_gaps(struct window_sample *sample, struct event_counts *counts);

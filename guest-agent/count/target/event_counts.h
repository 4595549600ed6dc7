/* The counts of a target or a process, and what is known to be missing from them. */
#pragma once

#include "count/target/event_plan.h"

struct event_counts {
    reading_vec events; /* in the order of the plan's events */
    uint64_t cpu_ns;

    /* Since the last reading. */
    enum incomplete cause;
    uint64_t missed_ns; /* upper bound on the CPU time that was used before counters were open */

    char note[256];
};

void event_counts_init(struct event_counts *counts, const struct event_plan *plan);
void event_counts_deinit(struct event_counts *counts);

/* Resets the counts to zero. Keeps each event's status and the note. */
void event_counts_clear(struct event_counts *counts);
void event_counts_add(struct event_counts *counts, const struct event_counts *part);
/* Adds to `sum` what one event has counted between two of its readings. */
void event_counts_add_rise(struct reading *sum, const struct reading *before, const struct reading *now);
/* Sets this status on every event whose status is EVENT_COUNTED. */
void event_counts_set_status(reading_vec *events, enum event_status status);
/* Appends the events that the watch requested. */
void event_counts_report(const struct event_counts *counts, const struct event_plan *plan,
                         reading_vec *events);

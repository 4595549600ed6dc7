/* What has been counted for a target or a process, and what is known to be missing from it. */
#pragma once

#include "count/event_plan.h"

struct tally {
    reading_vec events; /* in the order of the plan's */
    uint64_t cpu_ns;

    /* Since the last reading. */
    enum incomplete cause;
    uint64_t missed_ns; /* at most this much CPU time was spent before there were counters */

    char note[256];
};

void tally_init(struct tally *tally, const struct plan *plan);
void tally_deinit(struct tally *tally);

/* Back to zero, keeping the events' states and the note. */
void tally_clear(struct tally *tally);
void tally_add(struct tally *tally, const struct tally *part);
/* Gives every event that was being counted this status. */
void tally_refuse(reading_vec *events, enum event_status status);
/* Appends the events that the watch asked for. */
void tally_report(const struct tally *tally, const struct plan *plan, reading_vec *events);

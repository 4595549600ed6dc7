/* Estimates what an event counted while it was not being read, from a sample of its rate. */
#pragma once

#include "model/reading.h"

/* All zeroes has no sample. */
struct estimate {
    double count, ns;
    bool is_used; /* the next sample starts afresh */
};

/* Both numbers are multiplied by the sample's weight. */
static inline void estimate_add_sample(struct estimate *estimate, double count, double ns)
{
    if (estimate->is_used)
        *estimate = (struct estimate){0};
    estimate->count += count;
    estimate->ns += ns;
}

/* Adds CPU time in which the event was not read. Without a sample, the collector scales for it. */
static inline void estimate_fill_gap(struct estimate *estimate, uint64_t gap_ns, struct reading *total)
{
    total->enabled_ns = quantity_add(total->enabled_ns, gap_ns);
    if (estimate->ns > 0) {
        double count = estimate->count / estimate->ns * (double)gap_ns + 0.5;
        total->scaled =
            quantity_add(total->scaled, count < (double)QUANTITY_MAX ? (uint64_t)count : QUANTITY_MAX);
    } else {
        total->unscheduled_ns = quantity_add(total->unscheduled_ns, gap_ns);
    }
    estimate->is_used = true;
}

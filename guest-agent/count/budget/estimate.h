/* Estimates what an event counted while it was not being read, from samples. It does no I/O. */
#pragma once

#include "model/reading.h"

/* Some of a target's CPU time, without vmperf's own, and the context switches in it. */
struct activity {
    double ns, switches;
    double unsure_ns; /* in a gap: by how much the samples' times may be off, for each switch */
    /* In a gap: steal that may be left in `ns`, and what was taken out of it but may have hit other tasks. */
    double left_steal_ns, taken_steal_ns;
};

/* Weighted sums over samples, of the time (t), the switches (s), the count (c), and their products. */
struct sample_sums {
    double samples, weights;
    double t, s, c, tt, ts, ss, ct, cs;
};

/* All zeroes has no sample. */
struct estimate {
    /* Since the last gap was filled: from windows, and from counting without a break. */
    struct sample_sums windows, unbroken;
    struct sample_sums earlier;
};

/* `weight` is as in struct window_calls. */
void estimate_add_sample(struct estimate *estimate, struct activity activity, double count, double weight);
/*
 * Adds the CPU time that was not counted, and the activity in it, to `total`, once for each reading. Without
 * any sample, it leaves the scaling to the collector.
 */
void estimate_fill_gap(struct estimate *estimate, uint64_t gap_ns, struct activity gap,
                       struct reading *total);

/* From what the counters have counted for a VM to one event's totals in guest mode and in host mode. No I/O.
 */
#pragma once

#include "perf/counter.h"

/* All zeroes is an empty one. */
struct mode_split {
    struct reading guest, host;
};

/* What the counters showed at their last read. */
struct mode_split_last {
    struct perf_value guest, host;
};

/*
 * Whether the kernel of this release and machine (as in uname) takes a guest's user mode for the host's once
 * counters have taken turns. Nothing short of running a VM could find that out.
 */
bool mode_split_breaks_when_multiplexed(const char *machine, const char *release);

/* Adds to `step` what was counted since `*last`. With `exact_only`, a span of turns counts as unseen. */
void mode_split_add(struct mode_split *step, struct mode_split_last *last, struct perf_value both,
                    struct perf_value guest, bool exact_only);

/* The same for two counters that ran at different times. Each is scaled before they are subtracted. */
void mode_split_add_apart(struct mode_split *step, struct mode_split_last *last, struct perf_value both,
                          struct perf_value guest);

/*
 * Adds one read to the total. A step with more than a little unseen time is unseen as a whole. Returns false
 * if, with it, most of the total is. `sharers` is the number of host events, this one among them, that may
 * take turns.
 */
bool mode_split_add_step(struct mode_split *total, const struct mode_split *step, size_t sharers);

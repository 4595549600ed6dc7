/* From a guest's cumulative readings to its targets' intervals, across late readings and lost links. */
#pragma once

#include "analysis/snapshot.h"

/* All zeroes is a guest of which nothing is known. */
struct target_history {
    struct guest_reading last;
    bool has_last;
    event_count_vec events; /* those of `last`, with no counts */
    bool interrupted;       /* the agent has been out of reach since the last reading */
};

void target_history_deinit(struct target_history *history);

/* Takes a VM's first sample, from which its first interval counts. */
void target_history_start(struct target_history *history, const struct vm_sample *sample);
/* Takes the next one, and adds the interval's targets to `interval`. */
void target_history_advance(struct target_history *history, const struct vm_sample *sample,
                            struct vm_snapshot *interval);

/* Appends the row for what the target's other rows leave of its counts. */
void target_add_remainder(const struct target_snapshot *target, process_snapshot_vec *rows);

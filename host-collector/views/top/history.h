/* The last few intervals of each VM and target that is there now. */
#pragma once

#include "analysis/figures.h"
#include "base/map.h"

enum {
    HISTORY_LENGTH = 60
};

/* All zeroes is an empty one. */
struct history {
    struct map tracks;
};

void history_deinit(struct history *history);

/* Adds a point for all that the interval holds, and forgets all that it lacks. */
void history_add(struct history *history, const struct snapshot *interval);
/* Adds a point that was not measured. */
void history_add_gap(struct history *history);

/*
 * The last `count` values of a column, up to HISTORY_LENGTH, oldest first; NAN where there was none. `target`
 * is NULL for the VM's own columns. Both must be of the last interval added.
 */
const float *history_get(const struct history *history, const struct vm_snapshot *vm,
                         const struct target_snapshot *target, enum figure_id column, int count);

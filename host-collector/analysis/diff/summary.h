/* What a comparison needs of one run: its totals, and the noise of each rate. Its size is not the run's. */
#pragma once

#include "analysis/diff/noise.h"
#include "analysis/diff/rates.h"
#include "base/map.h"

/* All zeroes is an empty one. */
struct summary {
    struct snapshot totals; /* the caller fills it in */
    struct map subjects;
    rate_vec scratch;
};

void summary_deinit(struct summary *summary);

void summary_add(struct summary *summary, const struct snapshot *interval);

/* Of a rate of `target`, or of the VM itself for NULL. Empty if it was never measured. */
struct noise summary_noise(const struct summary *summary, const struct vm_snapshot *vm,
                           const struct target_snapshot *target, const struct rate *rate);

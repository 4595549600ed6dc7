/* Copying, subtracting and adding a VM's host side. */
#pragma once

#include "analysis/snapshot.h"

/* Replaces a copy, which may be all zeroes. */
void host_sums_keep(struct host_reading *copy, const struct host_reading *reading);
void host_sums_release(struct host_reading *copy);

/* Overwrites a result that holds nothing. */
void host_sums_between(struct host_snapshot *rise, const struct host_reading *before,
                       const struct host_reading *now);

/* As for counts: start, on all zeroes but for `untimed_ns`; add each interval; finish. */
void host_sums_start(struct host_snapshot *sum);
void host_sums_add(struct host_snapshot *sum, const struct host_snapshot *part, bool has_gap[FIGURE_COUNT]);
void host_sums_finish(struct host_snapshot *sum);

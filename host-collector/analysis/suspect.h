/* Counts that a vPMU gave and that cannot be believed. Pure, so that a recording is judged as a live run is.
 */
#pragma once

#include "analysis/snapshot.h"

/*
 * Marks as suspect, in the target and in its processes:
 * - cycles, instructions or branches, of user and kernel mode together, that are next to 0 for the CPU time
 * that they were counted over, or for the cycles; and with them each other hardware event that is as low;
 * - each hardware event of a target that ran, while the vPMU's verdict is `miscounting`, or if one of them is
 *   higher than its time on a counter allows;
 * - an event that was encoded for another CPU than the one that counts it.
 * Call it for intervals, not totals.
 */
void suspect_mark(struct target_snapshot *interval, const struct vpmu_state *vpmu);

/* Marks each hardware event of a target that ran, for an interval in which the host took counters away. */
void suspect_mark_all(struct target_snapshot *interval);

/*
 * Whether the vPMU should be probed again: a count is suspect, or cycles or instructions of one mode are next
 * to 0, which is honest if the target ran in the other mode.
 */
bool suspect_doubts(const struct target_snapshot *interval);

/* The same rules for the host's events. `pmu_miscounts` takes the place of the verdict. */
void suspect_mark_host(struct host_snapshot *interval, bool pmu_miscounts);

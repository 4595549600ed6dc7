/*
 * The hardware counters that the agent has in use, for all collectors, against those that really count at
 * once (probe/capacity.h). Call it from the loop's thread only.
 */
#pragma once

#include <limits.h>

#include "probe/capacity.h"

#define PMU_COUNTERS_ALL INT_MAX

/* While no counter is in use, it probes, which takes a few milliseconds. Otherwise it gives the last result.
 */
struct counter_limits pmu_counters_limits(void);
int pmu_counters_in_use(void);
/* A negative number gives counters back. */
void pmu_counters_take(int counters);

/* Whether so many more events could get a counter that does not count. It never probes. */
bool pmu_counters_are_crowded(int more);

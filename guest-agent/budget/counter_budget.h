/*
 * The hardware counters that the agent has in use, for all collectors, against those that really count at
 * once (probe/capacity.h). Call it from the loop's thread only.
 */
#pragma once

#include <limits.h>

#include "probe/capacity.h"

#define COUNTER_BUDGET_ALL INT_MAX

/* While no counter is in use, it probes, which takes a few milliseconds. Otherwise it gives the last result.
 */
struct counter_limits counter_budget_limits(void);
int counter_budget_in_use(void);
/* A negative number gives counters back. */
void counter_budget_take(int counters);

/* Whether so many more events could get a counter that does not count. It never probes. */
bool counter_budget_is_crowded(int more);

/*
 * The hardware counters that the agent has in use, for all collectors, against those that really count at
 * once (probe/capacity.h). Call it from the loop's thread only.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

#define COUNTER_BUDGET_UNLIMITED INT_MAX

/*
 * How many events may be on a CPU's counters at once. It is unlimited where the kernel knows which counters
 * are free, and so multiplexes by itself. While no counter is in use, it probes, which takes about a
 * millisecond.
 */
int counter_budget_limit(bool has_cycles_and_instructions);
int counter_budget_in_use(void);
/* A negative number gives counters back. */
void counter_budget_take(int counters);

/* Whether so many more events could get a counter that does not count. It never probes. */
bool counter_budget_is_crowded(int more);

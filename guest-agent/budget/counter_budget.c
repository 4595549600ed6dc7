#include "budget/counter_budget.h"

#include "probe/capacity.h"

static struct counter_limits limits;
static int in_use;

int counter_budget_limit(bool has_cycles_and_instructions)
{
    /* A probe fills every counter, so beside our own events it would take theirs. */
    if (in_use == 0)
        limits = capacity_find_limits();
    int limit = has_cycles_and_instructions ? limits.with_fixed : limits.general;
    return limit ? limit : COUNTER_BUDGET_UNLIMITED;
}

int counter_budget_in_use(void)
{
    return in_use;
}

void counter_budget_take(int counters)
{
    in_use += counters;
}

bool counter_budget_is_crowded(int more)
{
    return limits.general && in_use > 0 && more > limits.general - in_use;
}

#include "budget/counter_budget.h"

static struct counter_limits limits;
static int in_use;

struct counter_limits counter_budget_limits(void)
{
    /* A probe fills every counter, so beside our own events it would take theirs. */
    if (in_use == 0)
        limits = capacity_find_limits();
    return limits;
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

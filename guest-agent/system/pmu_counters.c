#include "system/pmu_counters.h"

static struct counter_limits limits;
static int in_use;

struct counter_limits pmu_counters_limits(void)
{
    /* A probe fills every counter, so beside our own events it would take theirs. */
    if (in_use == 0)
        limits = capacity_find_limits();
    return limits;
}

int pmu_counters_in_use(void)
{
    return in_use;
}

void pmu_counters_take(int counters)
{
    in_use += counters;
}

bool pmu_counters_are_crowded(int more)
{
    return limits.general && in_use > 0 && more > limits.general - in_use;
}

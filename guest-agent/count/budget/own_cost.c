#include "count/budget/own_cost.h"

#include "base/clock.h"

static struct own_cost total;

struct own_cost own_cost_read(void)
{
    struct own_cost cost = total;
    cost.ns += clock_own_cpu_ns();
    return cost;
}

void own_cost_add(struct own_cost cost)
{
    total.ns += cost.ns;
    total.budgeted_ns += cost.budgeted_ns;
    total.pmu_accesses += cost.pmu_accesses;
}

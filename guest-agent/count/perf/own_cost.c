#include "count/perf/own_cost.h"

#include "base/clock.h"
#include "count/bpf/sharing.h"

static struct own_cost switching;

struct own_cost own_cost_read(void)
{
    struct sharing_cost shared = sharing_cost();
    return (struct own_cost){clock_own_cpu_ns() + shared.ns + switching.ns,
                             shared.hardware_reads + switching.pmu_accesses};
}

void own_cost_add_switches(const struct event_plan *plan, uint64_t switches)
{
    uint64_t accesses = switches * plan->hardware_count * PMU_ACCESSES_PER_COUNTER_SWITCH;
    switching.pmu_accesses += accesses;
    switching.ns += accesses * plan->pmu_access_ns;
}

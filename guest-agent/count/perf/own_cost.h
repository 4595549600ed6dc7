/* What measuring has cost this guest since the agent started, for all collectors together. Both are
 * estimates. */
#pragma once

#include "count/target/event_plan.h"

struct own_cost {
    uint64_t ns;
    uint64_t pmu_accesses; /* each is an exit, unless the vPMU is passed through */
};

struct own_cost own_cost_read(void);

/* Adds what the kernel does for per-task or cgroup events when it switches a task in and out so many times.
 */
void own_cost_add_switches(const struct event_plan *plan, uint64_t switches);

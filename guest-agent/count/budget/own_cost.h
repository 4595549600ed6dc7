/* What measuring has cost this guest since the agent started, for all collectors together. All are estimates.
 */
#pragma once

#include <stdint.h>

#include "model/reading.h"

struct own_cost {
    uint64_t ns;
    uint64_t budgeted_ns;  /* the part that --overhead bounds */
    uint64_t pmu_accesses; /* each is an exit, unless the vPMU is passed through */
};

struct own_cost own_cost_read(void);
/* Here `ns` is only what the agent's own CPU time does not have. */
void own_cost_add(struct own_cost cost);

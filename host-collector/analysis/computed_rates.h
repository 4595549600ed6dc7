/* The `compute` functions of model/figures.def. */
#pragma once

#include "analysis/figures.h"

typedef struct rate_value computed_rate(const struct vm_snapshot *vm, const struct target_snapshot *target);

/* Of a VM. */
computed_rate rate_of_exits, rate_of_exit_overhead, rate_of_guest_ipc;
/* Of a target. */
computed_rate rate_of_ipc, rate_of_switches, rate_of_faults, rate_of_target_exits;

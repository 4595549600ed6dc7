/*
 * What exits cost a VM. The measured time from an exit to the next entry also holds whatever else kept the
 * vCPU from running: sleep, a pause of the VM, and waiting for a host CPU. None of those is overhead, and
 * neither are the exits that vmperf itself causes.
 */
#pragma once

#include "analysis/snapshot.h"

/* No exit takes this long (16.8 ms) to handle. A longer one is a stop: the vCPU was paused, or waiting for a
 * CPU. */
#define EXIT_STOP_NS (UINT64_C(1) << 24)

struct exit_overhead {
    uint64_t count;   /* of the exits that are not idle */
    uint64_t time_ns; /* UNMEASURED unless they were timed */
    bool is_estimate; /* stops or waiting had to be taken out */
    uint64_t stops, stopped_ns;
};

struct exit_overhead exit_overhead_of(const struct vm_snapshot *vm);
/* The least time for which the vCPUs must have slept in exits for page faults, as when the host swaps. */
uint64_t exit_blocked_ns(const struct vm_snapshot *vm);
/* A reason's time without its stops, or UNMEASURED. */
uint64_t exit_time_without_stops(const struct exit_reason *reason);
/* The part of a reason's exits, 0 to 1, that vmperf did not cause. */
double exit_guests_part(const struct vm_snapshot *vm, const struct exit_reason *reason);
/* The reason that costs the guest most; or NULL. */
const struct exit_reason *exit_worst_reason(const struct vm_snapshot *vm,
                                            const struct exit_overhead *overhead);

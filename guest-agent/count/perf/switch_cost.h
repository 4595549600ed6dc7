/* Measures what a plan's per-task events add to a context switch in this guest. */
#pragma once

#include "count/target/event_plan.h"

/* Each is for switching a thread out and in again. */
struct switch_cost {
    uint64_t software_ns, hardware_ns;
    uint64_t pmu_accesses;
    uint64_t clocked_ns; /* the part of `hardware_ns` that the thread's task-clock gains */
};

/* It takes a few milliseconds. */
struct switch_cost switch_cost_measure(const struct event_plan *plan);

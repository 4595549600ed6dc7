/*
 * The events of top-down level 1 on CPUs whose kernel driver names none that work in a guest. They use
 * general counters only, because KVM gives no guest Intel's slots counter or PERF_METRICS. Private to perf/.
 */
#pragma once

#include <stdint.h>

#include "perf/cpu_model.h"

struct topdown_event {
    const char *name;
    uint64_t config; /* of a raw event */
    unsigned scale;
    const char *description;
};

/* A NULL name ends the list, which is empty for any other CPU. */
const struct topdown_event *perf_topdown_events(const struct cpu_model *cpu);

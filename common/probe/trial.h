/* Runs an event's workload between two reads of its counter. Private to probe/. */
#pragma once

#include "model/facts.h"
#include "perf/counter.h"

enum {
    /* A single run can be disturbed, for example when the host migrates the vCPU. A real fault shows every
     * time. */
    TRIAL_ATTEMPTS = 3,
};

struct trial trial_between(uint64_t rounds, struct perf_value before, struct perf_value after);
struct trial trial_run(int fd, enum event_kind kind);
/* Tries again unless the event had a counter throughout and gave a good count. */
struct trial trial_best(int fd, enum event_kind kind);

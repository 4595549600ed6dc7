/* Work whose counts are known beforehand. enum event_kind says what one round is. */
#pragma once

#include "model/facts.h"

enum {
    WORKLOAD_LOOP_ROUNDS = 250000,
};

/* Runs the workload for events of that kind, which takes two milliseconds at most, and returns its rounds. */
uint64_t workload_run(enum event_kind kind);

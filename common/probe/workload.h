/* Workloads with known counts. enum event_kind defines what one round is. */
#pragma once

#include "model/facts.h"

enum {
    WORKLOAD_LOOP_ROUNDS = 250000,
};

/* Runs the workload for events of this kind, which takes at most 2 ms. Returns its number of rounds. */
uint64_t workload_run(enum event_kind kind);

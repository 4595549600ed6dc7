/*
 * Finds out whether the host has taken hardware counters away since counting began. KVM does not tell the
 * guest, whose events just stop. So each reading tests some further counters with known work: the host takes
 * them from the newest events first. Call it from the loop's thread only.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct counter_canary {
    int counters;  /* how many it tests; 0 if it does nothing */
    bool per_task; /* otherwise it opens events on the CPU, which needs privileges */
    int dead_at_start;
    bool was_failing;
    uint64_t tested_ns;
    uint64_t losses; /* readings since the one before which a counter may have stood still */
};

void counter_canary_start(struct counter_canary *canary, int counters, bool per_task);

/* Returns `losses`. */
uint64_t counter_canary_read(struct counter_canary *canary);

/*
 * Since Linux 6.12, a thread's schedstat can count a sleep as a wait for a CPU. The kernel's pressure file
 * does not have that fault, and so bounds what a thread can really have waited.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool pressure_may_count_sleep_as_waiting(void);

/* All zeroes is one that has not been read. */
struct pressure_meter {
    struct pressure_mark {
        uint64_t time_ns, stalled_ns;
    } older, newer;
};

/*
 * The longest that one thread can have waited for a CPU since the last call, or in the second before that.
 * UINT64_MAX on an older kernel, and without pressure files.
 */
uint64_t pressure_longest_wait(struct pressure_meter *meter);

/* The same, from the pressure that has built up in a span on so many CPUs. */
uint64_t pressure_bound(uint64_t stalled_ns, uint64_t span_ns, long cpus);

#include "count/counter_canary.h"

#include <linux/perf_event.h>
#include <sched.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "perf/counter.h"
#include "system/pmu_counters.h"

enum {
    COUNTERS_MAX = 16,
    TURNS = 2000,
    TEST_PERIOD_MIN_MS = 200,
    UNKNOWN = -1,
};

static bool read_all(const int *fds, int count, struct perf_value *values)
{
    for (int i = 0; i < count; i++)
        if (perf_read(fds[i], &values[i]) < 0)
            return false;
    return true;
}

/* An event that the guest's kernel has not scheduled tells nothing. */
static int count_dead(const int *fds, int count)
{
    struct perf_value before[COUNTERS_MAX], after[COUNTERS_MAX];
    if (!read_all(fds, count, before))
        return UNKNOWN;
    for (volatile int turn = 0; turn < TURNS; turn++)
        continue;
    if (!read_all(fds, count, after))
        return UNKNOWN;
    int dead = 0;
    for (int i = 0; i < count; i++) {
        bool had_counter =
            after[i].running_ns - before[i].running_ns == after[i].enabled_ns - before[i].enabled_ns;
        dead += had_counter && after[i].raw - before[i].raw < TURNS;
    }
    return dead;
}

static int test(const struct counter_canary *canary)
{
    /* Beside the counters that are on the CPU all the time, one more could take the place of one of them. */
    if (!canary->per_task && pmu_counters_are_crowded(canary->counters))
        return UNKNOWN;
    struct perf_event_attr attr = {.type = PERF_TYPE_HARDWARE,
                                   .config = PERF_COUNT_HW_INSTRUCTIONS,
                                   .read_format = PERF_READ_TIMES,
                                   .exclude_kernel = true,
                                   .exclude_hv = true,
                                   .exclude_guest = true};
    int fds[COUNTERS_MAX], count = 0, cpu = sched_getcpu();
    while (count < canary->counters && (fds[count] = perf_open(&attr, canary->per_task ? 0 : -1,
                                                               canary->per_task ? -1 : cpu, -1, 0)) >= 0)
        count++;
    int dead = count > 0 ? count_dead(fds, count) : UNKNOWN;
    while (count > 0)
        close(fds[--count]);
    return canary->per_task || sched_getcpu() == cpu ? dead : UNKNOWN;
}

void counter_canary_start(struct counter_canary *canary, int counters, bool per_task)
{
    *canary = (struct counter_canary){.counters = MIN(counters, COUNTERS_MAX), .per_task = per_task};
    if (counters > 0)
        canary->dead_at_start = test(canary);
    canary->dead_at_start = MAX(canary->dead_at_start, 0);
}

uint64_t counter_canary_read(struct counter_canary *canary)
{
    bool is_failing = canary->was_failing;
    uint64_t now = clock_monotonic_ns();
    if (canary->counters > 0 && now >= canary->tested_ns + TEST_PERIOD_MIN_MS * NS_PER_MS) {
        canary->tested_ns = now;
        /* One test can fail because the thread was moved to another CPU and back. */
        int dead = test(canary);
        dead = dead > canary->dead_at_start ? test(canary) : dead;
        is_failing = dead == UNKNOWN ? is_failing : dead > canary->dead_at_start;
    }
    canary->losses += is_failing || canary->was_failing;
    canary->was_failing = is_failing;
    return canary->losses;
}

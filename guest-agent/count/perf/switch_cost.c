#include "count/perf/switch_cost.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>

#include "base/clock.h"
#include "base/scope.h"
#include "count/perf/counter_set.h"

enum {
    TRIALS = 7,
    USUAL_ACCESS_NS = 1000, /* for when no counter is free to be timed */
};

static uint64_t shortest_read_ns(int fd)
{
    uint64_t shortest_ns = UINT64_MAX;
    for (int i = 0; i < TRIALS; i++) {
        struct perf_value value;
        uint64_t start_ns = clock_monotonic_ns();
        perf_read(fd, &value);
        uint64_t taken_ns = clock_monotonic_ns() - start_ns;
        shortest_ns = MIN(shortest_ns, taken_ns);
    }
    return shortest_ns;
}

/* Reading a disabled event does all the same, except that it leaves the counter alone. */
static uint64_t time_pmu_access(const struct event_plan *plan)
{
    VEC_EACH(event, &plan->events) {
        if (event->status != EVENT_COUNTED || !event->encoding.hardware)
            continue;
        struct perf_event_attr attr = event->encoding.attrs[0];
        attr.disabled = true;
        attr.read_format = PERF_READ_TIMES;
        AUTO_CLOSE int fd = perf_open(&attr, 0, -1, -1, 0);
        uint64_t disabled_ns = shortest_read_ns(fd);
        ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
        uint64_t enabled_ns = shortest_read_ns(fd);
        struct perf_value value;
        if (perf_read(fd, &value) == 0 && value.running_ns > 0)
            return quantity_rise(disabled_ns, enabled_ns);
    }
    return USUAL_ACCESS_NS;
}

struct sleep_cost {
    uint64_t cpu_ns, clocked_ns; /* by the scheduler, and by `counters` if they are not NULL */
};

static int compare_times(const void *left, const void *right)
{
    uint64_t one = *(const uint64_t *)left, other = *(const uint64_t *)right;
    return (one > other) - (one < other);
}

/* Now and then the scheduler charges too little for a sleep, so the median counts and not the least. */
static struct sleep_cost time_sleep(const struct event_plan *plan, struct counter_set *counters)
{
    uint64_t taken_ns[TRIALS], clocked_ns = UINT64_MAX;
    struct event_counts counts;
    event_counts_init(&counts, plan);
    for (int i = 0; i < TRIALS; i++) {
        event_counts_clear(&counts);
        uint64_t start_ns = clock_thread_cpu_ns();
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
        taken_ns[i] = clock_thread_cpu_ns() - start_ns;
        if (counters)
            counter_set_collect(counters, plan, &counts);
        clocked_ns = i ? MIN(clocked_ns, counts.cpu_ns) : UINT64_MAX;
    }
    event_counts_deinit(&counts);
    qsort(taken_ns, TRIALS, sizeof *taken_ns, compare_times);
    return (struct sleep_cost){taken_ns[TRIALS / 2], clocked_ns};
}

struct bare_sleep {
    const struct event_plan *plan;
    uint64_t cpu_ns;
};

static void *run_bare_sleep(void *argument)
{
    struct bare_sleep *bare = argument;
    bare->cpu_ns = time_sleep(bare->plan, NULL).cpu_ns;
    return NULL;
}

/*
 * A thread that has ever had an event keeps its perf context, and switching even an empty one is a large part
 * of the cost. So this needs a new thread.
 */
static uint64_t time_bare_sleep(const struct event_plan *plan)
{
    struct bare_sleep bare = {.plan = plan};
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_bare_sleep, &bare) == 0)
        pthread_join(thread, NULL);
    else
        run_bare_sleep(&bare);
    return bare.cpu_ns;
}

struct switch_cost switch_cost_measure(const struct event_plan *plan)
{
    struct switch_cost cost = {.pmu_accesses = plan->hardware_count * PMU_ACCESSES_PER_COUNTER_SWITCH};
    cost.hardware_ns = cost.pmu_accesses * time_pmu_access(plan);
    /* Beside hardware events that are always open, the others are of no account. */
    if (plan->hardware_count && !plan->has_windows)
        return cost;
    uint64_t bare_ns = time_bare_sleep(plan);
    struct counter_set *always = counter_set_open(plan, &(struct counter_scope){.cpu = -1});
    struct sleep_cost with_software = time_sleep(plan, always);
    /* The scheduler charges a thread for its switch in, and the next one for its switch out. */
    cost.software_ns = 2 * quantity_rise(bare_ns, with_software.cpu_ns);
    struct counter_set *windowed =
        plan->has_windows ? counter_set_open(plan, &(struct counter_scope){.cpu = -1, .part = PART_WINDOWED})
                          : NULL;
    if (windowed)
        cost.clocked_ns = quantity_rise(with_software.clocked_ns, time_sleep(plan, always).clocked_ns);
    counter_set_close(windowed);
    counter_set_close(always);
    return cost;
}

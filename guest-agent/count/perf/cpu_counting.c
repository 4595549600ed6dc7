#include "count/perf/cpu_counting.h"

#include <errno.h>
#include <unistd.h>

#include "base/proc.h"
#include "count/perf/counter_set.h"
#include "count/times/busy.h"

enum {
    SWITCH_SHARE_DIVISOR = 100
};

struct cpu_counters {
    int number;
    struct counter_set *counters; /* NULL if the CPU is online but its counters failed to open */
};

struct cpu_counting {
    const struct event_plan *plan;
    enum plan_part part;
    int cgroup_fd;
    VEC(struct cpu_counters) per_cpu;
    struct busy_meter busy;
    struct event_counts *total, delta;
};

static bool add_cpu(struct cpu_counting *counting, int number)
{
    struct counter_scope scope = {.task = counting->cgroup_fd,
                                  .cpu = number,
                                  .part = counting->part,
                                  .cgroup = counting->cgroup_fd >= 0};
    struct counter_set *counters = counter_set_open(counting->plan, &scope);
    if (!counters && errno == ENODEV)
        return true; /* it has gone offline again */
    VEC_PUSH(&counting->per_cpu, ((struct cpu_counters){number, counters}));
    return counters != NULL;
}

struct cpu_counting *cpu_counting_open(const struct event_plan *plan, enum plan_part part, int cgroup_fd,
                                       struct event_counts *total)
{
    struct cpu_counting *counting = NEW(struct cpu_counting);
    *counting = (struct cpu_counting){.plan = plan, .part = part, .cgroup_fd = cgroup_fd, .total = total};
    event_counts_init(&counting->delta, plan);
    int_vec online = {0};
    bool works = proc_online_cpus(&online) == 0;
    VEC_EACH(number, &online)
        works = works && add_cpu(counting, *number);
    works = works && (cgroup_fd >= 0 || busy_read(&counting->busy.last));
    int code = errno;
    VEC_FREE(&online);
    if (works)
        return counting;
    cpu_counting_close(counting);
    errno = code;
    return NULL;
}

void cpu_counting_close(struct cpu_counting *counting)
{
    if (!counting)
        return;
    VEC_EACH(cpu, &counting->per_cpu)
        counter_set_close(cpu->counters);
    VEC_FREE(&counting->per_cpu);
    if (counting->cgroup_fd >= 0)
        close(counting->cgroup_fd);
    event_counts_deinit(&counting->delta);
    free(counting);
}

static void exclude_idle_time(struct cpu_counting *counting)
{
    struct busy_sample sample;
    if (!busy_read(&sample)) {
        counting->total->cause = INCOMPLETE_READ_FAILED;
        sample = counting->busy.last;
    }
    if (sample.cpus != counting->busy.last.cpus)
        counting->total->cause = INCOMPLETE_CPU_HOTPLUG;
    counting->delta.cpu_ns = busy_advance(&counting->busy, sample);
    for (size_t i = 0; i < counting->plan->events.count; i++) {
        struct reading *event = &counting->delta.events.items[i];
        if (event->status == EVENT_COUNTED &&
            perf_attr_is_clock(&counting->plan->events.items[i].encoding.attrs[0]))
            event->raw = event->scaled = counting->delta.cpu_ns;
    }
}

/*
 * Before Linux 6.2, a cgroup event's enabled time continues briefly at each context switch, after the event
 * has stopped. That is not multiplexing: software events are never multiplexed, and real multiplexing takes
 * far more than 1% of the enabled time.
 */
static void ignore_cgroup_switch_gaps(struct cpu_counting *counting)
{
    for (size_t i = 0; i < counting->plan->events.count; i++) {
        struct reading *event = &counting->delta.events.items[i];
        if (counting->plan->events.items[i].encoding.hardware &&
            event->enabled_ns - event->running_ns > event->enabled_ns / SWITCH_SHARE_DIVISOR)
            continue;
        event->enabled_ns = event->running_ns;
        event->scaled = event->raw;
        event->unscheduled_ns = 0;
    }
}

void cpu_counting_collect(struct cpu_counting *counting)
{
    event_counts_clear(&counting->delta);
    for (size_t i = counting->per_cpu.count; i > 0; i--) {
        struct cpu_counters *cpu = &counting->per_cpu.items[i - 1];
        if (cpu->counters && counter_set_collect(cpu->counters, counting->plan, &counting->delta))
            continue;
        /* The kernel breaks up the event groups of a CPU that goes offline. */
        counting->total->cause = INCOMPLETE_CPU_HOTPLUG;
        int number = cpu->number;
        counter_set_close(cpu->counters);
        VEC_REMOVE(&counting->per_cpu, i - 1);
        add_cpu(counting, number);
    }
    if (counting->cgroup_fd >= 0)
        ignore_cgroup_switch_gaps(counting);
    else if (counting->part == PART_ALWAYS)
        exclude_idle_time(counting);
    event_counts_add(counting->total, &counting->delta);
}

void cpu_counting_reopen(struct cpu_counting *counting, int cpu)
{
    cpu_counting_collect(counting);
    for (size_t i = counting->per_cpu.count; i > 0; i--) {
        if (counting->per_cpu.items[i - 1].number == cpu) {
            counter_set_close(counting->per_cpu.items[i - 1].counters);
            VEC_REMOVE(&counting->per_cpu, i - 1);
        }
    }
    add_cpu(counting, cpu);
    counting->total->cause = INCOMPLETE_CPU_HOTPLUG;
}

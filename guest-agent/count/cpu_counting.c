#include "count/cpu_counting.h"

#include <errno.h>

#include "base/proc.h"
#include "count/busy.h"
#include "count/counter_set.h"

enum {
    SWITCH_SHARE_DIVISOR = 100
};

struct cpu {
    int number;
    struct counters *counters; /* NULL if it is online and they would not open */
};

struct cpus {
    const struct plan *plan;
    int cgroup_fd;
    VEC(struct cpu) list;
    struct busy_meter busy;
    struct tally *total, part;
};

static bool add_cpu(struct cpus *cpus, int number)
{
    struct placement placement = {.task = cpus->cgroup_fd, .cpu = number, .cgroup = cpus->cgroup_fd >= 0};
    struct counters *counters = counters_open(cpus->plan, &placement);
    if (!counters && errno == ENODEV)
        return true; /* it has gone offline again */
    VEC_PUSH(&cpus->list, ((struct cpu){number, counters}));
    return counters != NULL;
}

struct cpus *cpus_open(const struct plan *plan, int cgroup_fd, struct tally *total)
{
    struct cpus *cpus = NEW(struct cpus);
    *cpus = (struct cpus){.plan = plan, .cgroup_fd = cgroup_fd, .total = total};
    tally_init(&cpus->part, plan);
    int_vec online = {0};
    bool works = proc_online_cpus(&online) == 0;
    VEC_EACH(number, &online)
        works = works && add_cpu(cpus, *number);
    works = works && (cgroup_fd >= 0 || busy_read(&cpus->busy.last));
    int code = errno;
    VEC_FREE(&online);
    if (works)
        return cpus;
    cpus_close(cpus);
    errno = code;
    return NULL;
}

void cpus_close(struct cpus *cpus)
{
    if (!cpus)
        return;
    VEC_EACH(cpu, &cpus->list)
        counters_close(cpu->counters);
    VEC_FREE(&cpus->list);
    tally_deinit(&cpus->part);
    free(cpus);
}

static void leave_out_idleness(struct cpus *cpus)
{
    struct busy_sample sample;
    if (!busy_read(&sample)) {
        cpus->total->cause = INCOMPLETE_READ_FAILED;
        sample = cpus->busy.last;
    }
    if (sample.cpus != cpus->busy.last.cpus)
        cpus->total->cause = INCOMPLETE_CPU_HOTPLUG;
    cpus->part.cpu_ns = busy_advance(&cpus->busy, sample);
    for (size_t i = 0; i < cpus->plan->events.count; i++) {
        struct reading *event = &cpus->part.events.items[i];
        if (event->status == EVENT_COUNTED &&
            perf_attr_is_clock(&cpus->plan->events.items[i].encoding.attrs[0]))
            event->raw = event->scaled = cpus->part.cpu_ns;
    }
}

/*
 * Before Linux 6.2 a cgroup's enabled time runs on for a moment at each switch, after its events have
 * stopped. That is not multiplexing, which software events never undergo and which takes far more than this
 * share.
 */
static void forgive_switches(struct cpus *cpus)
{
    for (size_t i = 0; i < cpus->plan->events.count; i++) {
        struct reading *event = &cpus->part.events.items[i];
        if (cpus->plan->events.items[i].encoding.hardware &&
            event->enabled_ns - event->running_ns > event->enabled_ns / SWITCH_SHARE_DIVISOR)
            continue;
        event->enabled_ns = event->running_ns;
        event->scaled = event->raw;
        event->blind_ns = 0;
    }
}

void cpus_collect(struct cpus *cpus)
{
    tally_clear(&cpus->part);
    for (size_t i = cpus->list.count; i > 0; i--) {
        struct cpu *cpu = &cpus->list.items[i - 1];
        if (cpu->counters && counters_collect(cpu->counters, cpus->plan, &cpus->part))
            continue;
        /* The kernel takes apart the groups of a CPU that goes offline. */
        cpus->total->cause = INCOMPLETE_CPU_HOTPLUG;
        int number = cpu->number;
        counters_close(cpu->counters);
        VEC_REMOVE(&cpus->list, i - 1);
        add_cpu(cpus, number);
    }
    if (cpus->cgroup_fd < 0)
        leave_out_idleness(cpus);
    else
        forgive_switches(cpus);
    tally_add(cpus->total, &cpus->part);
}

void cpus_reopen(struct cpus *cpus, int cpu)
{
    cpus_collect(cpus);
    for (size_t i = cpus->list.count; i > 0; i--) {
        if (cpus->list.items[i - 1].number == cpu) {
            counters_close(cpus->list.items[i - 1].counters);
            VEC_REMOVE(&cpus->list, i - 1);
        }
    }
    add_cpu(cpus, cpu);
    cpus->total->cause = INCOMPLETE_CPU_HOTPLUG;
}

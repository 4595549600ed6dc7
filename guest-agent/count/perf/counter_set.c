#include "count/perf/counter_set.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"

/*
 * A task that is being created or is exiting holds only part of a group, and the kernel then refuses to read
 * the group.
 */
enum {
    READ_TIMEOUT_NS = 20 * 1000 * 1000,
    READ_PAUSE_NS = 50 * 1000
};

/* One allocation. The descriptors are ordered by group, then by core PMU, then by event. */
struct counter_set {
    const plan_group_vec *groups;
    enum plan_part part;
    size_t descriptor_count;
    int *descriptors;         /* -1 for a group that is not open on that PMU */
    struct perf_value last[]; /* for each of the plan's events */
};

static void close_all(int *descriptors, size_t count)
{
    int saved = errno;
    for (size_t i = 0; i < count; i++) {
        if (descriptors[i] >= 0)
            close(descriptors[i]);
        descriptors[i] = -1;
    }
    errno = saved;
}

static int open_group(const struct event_plan *plan, const struct plan_group *group, size_t pmu,
                      const struct counter_scope *scope, int *descriptors)
{
    for (size_t i = 0; i < group->count; i++) {
        const struct perf_encoding *encoding = plan_encoding(plan, group, i);
        struct perf_event_attr attr = encoding->attrs[pmu];
        attr.read_format = PERF_READ_TIMES | PERF_FORMAT_GROUP;
        attr.inherit = scope->inherit != INHERIT_NONE;
        attr.inherit_thread = scope->inherit == INHERIT_THREADS;
        attr.disabled = i == 0;
        attr.enable_on_exec = i == 0 && scope->enable_on_exec;
        attr.pinned = i == 0 && encoding->pinned && encoding->hardware;
        attr.exclusive = i == 0 && encoding->is_exclusive;
        descriptors[i] = perf_open(&attr, scope->task, scope->cpu, i ? descriptors[0] : -1,
                                   scope->cgroup ? PERF_FLAG_PID_CGROUP : 0);
        if (descriptors[i] >= plan->descriptor_limit)
            errno = EMFILE;
        else if (descriptors[i] >= 0)
            continue;
        else if ((errno == EINVAL || errno == ENODEV) && i > 0 && scope->cpu < 0)
            errno = EAGAIN; /* the leader's thread exited, or the leader was swapped with a new task's copy */
        close_all(descriptors, i + 1);
        return -1;
    }
    if (!scope->enable_on_exec)
        ioctl(descriptors[0], PERF_EVENT_IOC_ENABLE, 0);
    return 0;
}

/* Whether an error concerns the task or the agent as a whole, rather than one group. */
static bool is_fatal(int code)
{
    return code == ESRCH || code == EAGAIN || code == EMFILE || code == ENFILE || code == ENOMEM ||
           perf_status_of_errno(code) == EVENT_DENIED;
}

static struct counter_set *allocate(const struct event_plan *plan, const plan_group_vec *groups)
{
    size_t count = 0;
    VEC_EACH(group, groups)
        count += group->count * plan_encoding(plan, group, 0)->count;
    struct counter_set *counters = memory_allocate(
        1, sizeof *counters + plan->events.count * sizeof *counters->last + count * sizeof(int));
    counters->groups = groups;
    counters->descriptor_count = count;
    counters->descriptors = (int *)(counters->last + plan->events.count);
    memset(counters->descriptors, -1, count * sizeof(int));
    return counters;
}

struct counter_set *counter_set_open(const struct event_plan *plan, const struct counter_scope *scope)
{
    struct counter_set *counters = allocate(plan, scope->cpu < 0 ? &plan->task_groups : &plan->groups);
    counters->part = scope->part;
    int *next = counters->descriptors + counters->descriptor_count, code = EACCES;
    bool any = false, fatal = false;
    /*
     * Open in reverse order, so that the software group is opened last. Before Linux 6.2, the type of cgroup
     * event that was opened last seems to lose a little running time at each context switch. Only for
     * software events can we be sure that this is not multiplexing.
     */
    for (size_t i = counters->groups->count; i-- > 0;) {
        const struct plan_group *group = &counters->groups->items[i];
        for (size_t pmu = plan_encoding(plan, group, 0)->count; !fatal && pmu-- > 0;) {
            next -= group->count;
            if (plan_part_of(plan, group) != scope->part)
                continue;
            bool opened = open_group(plan, group, pmu, scope, next) == 0;
            code = opened ? code : errno;
            fatal = !opened && is_fatal(code);
            any |= opened;
        }
    }
    if (any && !fatal)
        return counters;
    counter_set_close(counters);
    errno = code;
    return NULL;
}

void counter_set_close(struct counter_set *counters)
{
    if (counters)
        close_all(counters->descriptors, counters->descriptor_count);
    free(counters);
}

static int read_with_retry(int leader, struct perf_value *values, size_t count)
{
    uint64_t deadline = 0;
    while (perf_read_group(leader, values, count) < 0) {
        if (errno != ECHILD || (deadline && clock_monotonic_ns() > deadline))
            return -1;
        if (deadline)
            nanosleep(&(struct timespec){.tv_nsec = READ_PAUSE_NS}, NULL);
        else
            deadline = clock_monotonic_ns() + READ_TIMEOUT_NS;
    }
    return 0;
}

/* Sums the group's values over its PMUs. Returns the number of PMUs that it is open on, or -1. */
static int read_group(const int *descriptors, size_t pmus, size_t count, struct perf_value *values)
{
    int open = 0;
    for (size_t pmu = 0; pmu < pmus; pmu++) {
        struct perf_value more[PERF_GROUP_MAX];
        if (descriptors[pmu * count] < 0)
            continue;
        if (read_with_retry(descriptors[pmu * count], open ? more : values, count) < 0)
            return -1;
        for (size_t i = 0; open && i < count; i++)
            values[i] = perf_value_join(values[i], more[i]);
        open++;
    }
    return open;
}

static void add_time(const struct counter_set *counters, const struct event_plan *plan, uint64_t ns,
                     struct event_counts *counts)
{
    counts->cpu_ns = quantity_add(counts->cpu_ns, ns);
    if (counters->groups == &plan->task_groups)
        VEC_EACH(index, &plan->derived_clocks)
            perf_fold(&counts->events.items[*index], &(struct perf_value){0},
                      (struct perf_value){ns, ns, ns});
}

bool counter_set_collect(struct counter_set *counters, const struct event_plan *plan,
                         struct event_counts *counts)
{
    const int *next = counters->descriptors;
    bool complete = true, has_time = counters->part == PART_WINDOWED;
    VEC_EACH(group, counters->groups) {
        const struct perf_encoding *leader = plan_encoding(plan, group, 0);
        struct perf_value values[PERF_GROUP_MAX];
        int open = read_group(next, leader->count, group->count, values);
        next += leader->count * group->count;
        if (plan_part_of(plan, group) != counters->part)
            continue;
        /* A pinned event that could not get a counter stays in the error state permanently. */
        bool lost = open == 0 || (open < 0 && leader->pinned && errno == ENODATA);
        complete &= open > 0 || lost;
        if (!has_time && open > 0)
            add_time(counters, plan,
                     quantity_rise(counters->last[group->events[0]].enabled_ns, values[0].enabled_ns),
                     counts);
        has_time |= open != 0;
        for (size_t i = 0; i < group->count; i++) {
            struct reading *total = &counts->events.items[group->events[i]];
            if (open > 0)
                perf_fold(total, &counters->last[group->events[i]], values[i]);
            else if (lost)
                total->status = MAX(total->status, EVENT_NOT_COUNTED);
        }
    }
    return complete;
}

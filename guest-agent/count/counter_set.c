#include "count/counter_set.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"

/* While a task is being made or is ending, it has part of a group, and the kernel refuses to read that. */
enum {
    READ_PATIENCE_NS = 20 * 1000 * 1000,
    READ_PAUSE_NS = 50 * 1000
};

/* One block. The descriptors go group by group, then core PMU by core PMU, then member by member. */
struct counters {
    const plan_group_vec *groups;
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

static int open_group(const struct plan *plan, const struct plan_group *group, size_t pmu,
                      const struct placement *placement, int *descriptors)
{
    for (size_t i = 0; i < group->count; i++) {
        const struct perf_encoding *encoding = plan_encoding(plan, group, i);
        struct perf_event_attr attr = encoding->attrs[pmu];
        attr.read_format = PERF_READ_TIMES | PERF_FORMAT_GROUP;
        attr.inherit = placement->reach != REACH_NOTHING;
        attr.inherit_thread = placement->reach == REACH_THREADS;
        attr.disabled = i == 0;
        attr.enable_on_exec = i == 0 && placement->from_exec;
        attr.pinned = i == 0 && encoding->pinned && encoding->hardware;
        descriptors[i] = perf_open(&attr, placement->task, placement->cpu, i ? descriptors[0] : -1,
                                   placement->cgroup ? PERF_FLAG_PID_CGROUP : 0);
        if (descriptors[i] >= plan->descriptor_limit)
            errno = EMFILE;
        else if (descriptors[i] >= 0)
            continue;
        else if ((errno == EINVAL || errno == ENODEV) && i > 0 && placement->cpu < 0)
            errno =
                EAGAIN; /* the leader has ended with its thread, or has been swapped for a new task's copy */
        close_all(descriptors, i + 1);
        return -1;
    }
    if (!placement->from_exec)
        ioctl(descriptors[0], PERF_EVENT_IOC_ENABLE, 0);
    return 0;
}

/* Whether an error is about the task or the agent, and not about one group. */
static bool is_fatal(int code)
{
    return code == ESRCH || code == EAGAIN || code == EMFILE || code == ENFILE || code == ENOMEM ||
           perf_status_of_errno(code) == EVENT_DENIED;
}

static struct counters *allocate(const struct plan *plan, const plan_group_vec *groups)
{
    size_t count = 0;
    VEC_EACH(group, groups)
        count += group->count * plan_encoding(plan, group, 0)->count;
    struct counters *counters = memory_allocate(
        1, sizeof *counters + plan->events.count * sizeof *counters->last + count * sizeof(int));
    counters->groups = groups;
    counters->descriptor_count = count;
    counters->descriptors = (int *)(counters->last + plan->events.count);
    memset(counters->descriptors, -1, count * sizeof(int));
    return counters;
}

struct counters *counters_open(const struct plan *plan, const struct placement *placement)
{
    struct counters *counters = allocate(plan, placement->cpu < 0 ? &plan->task_groups : &plan->groups);
    int *next = counters->descriptors + counters->descriptor_count, code = EACCES;
    bool any = false, fatal = false;
    /*
     * Backwards, so that software comes last. Before Linux 6.2, the kind of a cgroup's events that was opened
     * last seems to lose a moment at each switch, and only of software is it certain that it did not.
     */
    for (size_t i = counters->groups->count; i-- > 0;) {
        const struct plan_group *group = &counters->groups->items[i];
        for (size_t pmu = plan_encoding(plan, group, 0)->count; !fatal && pmu-- > 0;) {
            next -= group->count;
            bool opened = open_group(plan, group, pmu, placement, next) == 0;
            code = opened ? code : errno;
            fatal = !opened && is_fatal(code);
            any |= opened;
        }
    }
    if (any && !fatal)
        return counters;
    counters_close(counters);
    errno = code;
    return NULL;
}

void counters_close(struct counters *counters)
{
    if (counters)
        close_all(counters->descriptors, counters->descriptor_count);
    free(counters);
}

static int read_patiently(int leader, struct perf_value *values, size_t count)
{
    uint64_t deadline = 0;
    while (perf_read_group(leader, values, count) < 0) {
        if (errno != ECHILD || (deadline && clock_monotonic_ns() > deadline))
            return -1;
        if (deadline)
            nanosleep(&(struct timespec){.tv_nsec = READ_PAUSE_NS}, NULL);
        else
            deadline = clock_monotonic_ns() + READ_PATIENCE_NS;
    }
    return 0;
}

/* Joins the group's values on each of its PMUs. Returns how many it is open on, or -1. */
static int read_group(const int *descriptors, size_t pmus, size_t count, struct perf_value *values)
{
    int open = 0;
    for (size_t pmu = 0; pmu < pmus; pmu++) {
        struct perf_value more[PERF_GROUP_MAX];
        if (descriptors[pmu * count] < 0)
            continue;
        if (read_patiently(descriptors[pmu * count], open ? more : values, count) < 0)
            return -1;
        for (size_t i = 0; open && i < count; i++)
            values[i] = perf_value_join(values[i], more[i]);
        open++;
    }
    return open;
}

static void add_time(const struct counters *counters, const struct plan *plan, uint64_t ns,
                     struct tally *tally)
{
    tally->cpu_ns = quantity_add(tally->cpu_ns, ns);
    if (counters->groups == &plan->task_groups)
        VEC_EACH(index, &plan->timed)
            perf_fold(&tally->events.items[*index], &(struct perf_value){0}, (struct perf_value){ns, ns, ns});
}

bool counters_collect(struct counters *counters, const struct plan *plan, struct tally *tally)
{
    const int *next = counters->descriptors;
    bool whole = true, timed = false;
    VEC_EACH(group, counters->groups) {
        const struct perf_encoding *leader = plan_encoding(plan, group, 0);
        struct perf_value values[PERF_GROUP_MAX];
        int open = read_group(next, leader->count, group->count, values);
        next += leader->count * group->count;
        /* A pinned event that found no counter is in an error state, for good. */
        bool lost = open == 0 || (open < 0 && leader->pinned && errno == ENODATA);
        whole &= open > 0 || lost;
        if (!timed && open > 0)
            add_time(counters, plan,
                     quantity_rise(counters->last[group->members[0]].enabled_ns, values[0].enabled_ns),
                     tally);
        timed |= open != 0;
        for (size_t i = 0; i < group->count; i++) {
            struct reading *total = &tally->events.items[group->members[i]];
            if (open > 0)
                perf_fold(total, &counters->last[group->members[i]], values[i]);
            else if (lost)
                total->status = MAX(total->status, EVENT_NOT_COUNTED);
        }
    }
    return whole;
}

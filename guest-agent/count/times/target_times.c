#include "count/times/target_times.h"

#include "base/clock.h"
#include "base/memory.h"

enum {
    /* A holder is not blamed for more than so many times the wait that it was seen to cause. */
    EXTRAPOLATION_MAX = 3,
    UNBLAMED_MS_MAX = 3000,
};

void watch_times_init(struct watch_times *times)
{
    *times = (struct watch_times){0};
    times->is_measured = busy_read(&times->busy.last);
    cgroup_mounts_read(&times->hierarchies, "/proc/self/mounts");
}

void watch_times_deinit(struct watch_times *times)
{
    VEC_FREE(&times->hierarchies);
}

void watch_times_advance(struct watch_times *times)
{
    struct busy_sample now;
    const struct busy_sample *before = &times->busy.last;
    times->span = (struct machine_span){.steal_ns = before->steal_ns ? 0 : UNMEASURED};
    if (!times->is_measured || !busy_read(&now))
        return;
    times->span.span_ns = now.time_ns - before->time_ns;
    times->span.switches = quantity_rise(before->switches, now.switches);
    times->span.running_steal = busy_running_steal(before, &now);
    /* A guest that has had no steal at all since it booted is not being told of any. */
    times->span.steal_ns = now.steal_ns ? quantity_rise(before->steal_ns, now.steal_ns) : UNMEASURED;
    times->steal_ns += quantity_rise(before->steal_ns, now.steal_ns);
    times->span.busy_ns = busy_advance(&times->busy, now);
    times->busy_ns += times->span.busy_ns;
    times->idle_ns += quantity_rise(times->span.busy_ns, times->span.span_ns * now.cpus);
}

void target_times_deinit(struct target_times *times)
{
    quota_meter_deinit(&times->quota);
    limit_meter_deinit(&times->limits);
    VEC_FREE(&times->waited_for);
    VEC_FREE(&times->reported);
}

/* While a quota holds a thread back, its CPU is often idle. That is no wait in the run queue. */
static uint64_t queued_behind(const struct target_times *times, const struct list_row *holder)
{
    uint64_t throttled_ns = times->split.throttled_ns - times->blamed_throttled_ns;
    return quantity_rise(holder->kind == ROW_KERNEL ? throttled_ns : 0, holder->amount);
}

static void blame_queued_time(struct target_times *times, const struct list *holders)
{
    uint64_t now_ns = clock_monotonic_ns(), seen_ns = 0;
    VEC_EACH(holder, holders)
        seen_ns += queued_behind(times, holder);
    if (!holders->count && now_ns < times->blamed_ns + UNBLAMED_MS_MAX * NS_PER_MS)
        return;
    double factor = (double)(times->split.queued_ns - times->blamed_queued_ns) / (double)MAX(seen_ns, 1);
    VEC_EACH(holder, holders) {
        struct list_row row = *holder;
        row.amount = queued_behind(times, holder);
        for (size_t i = 0; i < ROW_FIRST_LEVEL; i++)
            row.figures[i] = (uint64_t)(MIN(factor, EXTRAPOLATION_MAX) * (double)row.figures[i]);
        if (row.kind == ROW_KERNEL)
            times->queued_idle_ns += row.amount;
        else if (row.kind != ROW_UNKNOWN && row.amount > 0)
            list_add_by_name(&times->waited_for, &row);
    }
    times->blamed_ns = now_ns;
    times->blamed_queued_ns = times->split.queued_ns;
    times->blamed_throttled_ns = times->split.throttled_ns;
}

void target_times_read(struct target_times *times, struct watch_times *watch,
                       const struct selection *selection, size_t target, const struct thread_times *threads,
                       const struct list *holders, struct target_reading *reading)
{
    struct quota_span quota =
        quota_meter_read(&times->quota, cgroup_mounts_find(&watch->hierarchies, "cpu"), selection, target);
    uint64_t throttled_before_ns = times->split.throttled_ns;
    time_split_advance(&times->split, threads, &watch->span, &quota, reading);
    struct list_row throttling = {ROW_CGROUP, .amount = times->split.throttled_ns - throttled_before_ns};
    TEXT_COPY(throttling.name, times->quota.worst.name);
    if (throttling.amount > 0)
        list_add(&times->waited_for, &throttling, LIST_ROWS_MAX);
    blame_queued_time(times, holders);
    list_drop_idle(&times->waited_for, &times->reported);
    reading->queued_idle_ns = threads->has_details ? times->queued_idle_ns : UNMEASURED;
    reading->waited_for = times->waited_for;
    reading->cpu_quotas = times->quota.quotas;
    lists_unshare(reading->lists, TARGET_LIST_COUNT);
    limit_meter_read(&times->limits, cgroup_mounts_find(&watch->hierarchies, "memory"), selection, target,
                     reading);
}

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
    times->span.least_running_steal_ns = busy_least_running_steal(before, &now);
    /* A guest that has had no steal at all since it booted is not being told of any. */
    times->span.steal_ns = now.steal_ns ? quantity_rise(before->steal_ns, now.steal_ns) : UNMEASURED;
    times->steal_ns += quantity_rise(before->steal_ns, now.steal_ns);
    times->span.busy_ns = busy_advance(&times->busy, now);
    times->busy_ns += times->span.busy_ns;
}

void target_times_deinit(struct target_times *times)
{
    quota_meter_deinit(&times->quota);
    VEC_FREE(&times->waited_for);
    VEC_FREE(&times->reported);
}

static void blame_queued_time(struct target_times *times, const share_vec *holders)
{
    uint64_t now_ns = clock_monotonic_ns(), seen_ns = 0;
    VEC_EACH(holder, holders)
        seen_ns += holder->amount;
    if (!seen_ns && now_ns < times->blamed_ns + UNBLAMED_MS_MAX * NS_PER_MS)
        return;
    double factor = (double)(times->split.queued_ns - times->blamed_queued_ns) / (double)MAX(seen_ns, 1);
    VEC_EACH(holder, holders) {
        struct share share = *holder;
        share.amount = (uint64_t)(MIN(factor, EXTRAPOLATION_MAX) * (double)share.amount);
        if (share.kind != SHARE_UNKNOWN && share.amount > 0)
            shares_add_by_name(&times->waited_for, &share);
    }
    times->blamed_ns = now_ns;
    times->blamed_queued_ns = times->split.queued_ns;
}

void target_times_read(struct target_times *times, struct watch_times *watch,
                       const struct selection *selection, size_t target, const struct thread_times *threads,
                       const share_vec *holders, struct target_reading *reading)
{
    struct quota_span quota;
    struct share throttling = {.kind = SHARE_CGROUP, .amount = times->split.throttled_ns};
    TEXT_COPY(throttling.name, quota_meter_read(&times->quota, cgroup_mounts_find(&watch->hierarchies, "cpu"),
                                                selection, target, &quota));
    time_split_advance(&times->split, threads, &watch->span, &quota, reading);
    throttling.amount = times->split.throttled_ns - throttling.amount;
    if (throttling.amount > 0)
        shares_add(&times->waited_for, &throttling, SHARES_MAX);
    blame_queued_time(times, holders);
    shares_drop_idle(&times->waited_for, &times->reported);
    reading->waited_for = times->waited_for;
    VEC_UNSHARE(&reading->waited_for);
}

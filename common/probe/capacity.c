#include "probe/capacity.h"

#include "base/scope.h"
#include "diagnose/outcome.h"
#include "probe/trial.h"
#include "probe/workload.h"

enum {
    COUNTERS_MAX = 34,
};

struct probe_group {
    int fds[COUNTERS_MAX];
    enum event_kind kinds[COUNTERS_MAX];
    size_t count;
};

static bool group_add(struct probe_context *context, struct probe_group *group, const char *name)
{
    struct probe_open_options options = {.group_fd = group->count ? group->fds[0] : -1, .grouped = true};
    struct probe_event opened = probe_open_event(context, name, options);
    if (opened.fd < 0)
        return false;
    group->kinds[group->count] = opened.kind;
    group->fds[group->count++] = opened.fd;
    return true;
}

/* Returns how many of the group's events count correctly, or -1 if the group is not scheduled. */
static int group_run(const struct probe_group *group)
{
    struct perf_value before[COUNTERS_MAX], after[COUNTERS_MAX];
    if (probe_start_group(group->fds[0]) < 0 || perf_read_group(group->fds[0], before, group->count) < 0)
        return -1;
    uint64_t rounds = workload_run(KIND_INSTRUCTIONS);
    if (perf_read_group(group->fds[0], after, group->count) < 0 || after->running_ns == before->running_ns)
        return -1;
    int correct = 0;
    for (size_t i = 0; i < group->count; i++) {
        struct trial trial = trial_between(rounds, before[i], after[i]);
        correct += outcome_is_good(outcome_of_trial(group->kinds[i], &trial));
    }
    return correct;
}

/*
 * The kernel refuses to open a group that needs more counters than the PMU reports, and only schedules one
 * that fits in the free counters.
 */
struct group_capacity capacity_of_group(struct probe_context *context, const char *leader, const char *filler)
{
    struct probe_group group = {0};
    group_add(context, &group, leader);
    while (group.count < COUNTERS_MAX && group_add(context, &group, filler))
        continue;
    struct group_capacity capacity = {.offered = (int)group.count};
    while (group.count > 0 && (capacity.working = group_run(&group)) < 0)
        close(group.fds[--group.count]);
    capacity.free = (int)group.count;
    capacity.working = MAX(capacity.working, 0);
    for (int attempt = 1; attempt < TRIAL_ATTEMPTS && capacity.working < capacity.free; attempt++) {
        int correct = group_run(&group);
        capacity.working = MAX(capacity.working, correct);
    }
    while (group.count > 0)
        close(group.fds[--group.count]);
    return capacity;
}

struct counter_limits capacity_find_limits(void)
{
    struct probe_context context;
    probe_context_init_pinned(&context);
    struct counter_limits limits = {0};
    struct group_capacity all = capacity_of_group(&context, "cycles", "instructions");
    if (all.working > 0 && all.working < all.free) {
        /* Without branches, assume that cycles had a counter that no other event can use. */
        int general = capacity_of_group(&context, "branches", "branches").working;
        limits = (struct counter_limits){all.working, general ? general : MAX(all.working - 1, 1)};
    }
    probe_context_deinit(&context);
    return limits;
}

static enum outcome try_instructions(struct probe_context *context, bool guest_mode)
{
    struct probe_open_options options = {.group_fd = -1, .guest_mode = guest_mode};
    AUTO_CLOSE int fd = probe_open_event(context, "instructions", options).fd;
    if (fd < 0)
        return OUTCOME_MISSING;
    struct trial trial = guest_mode ? trial_run(fd, KIND_INSTRUCTIONS) : trial_best(fd, KIND_INSTRUCTIONS);
    return outcome_of_trial(KIND_INSTRUCTIONS, &trial);
}

/* An AMD host that is itself a KVM guest mixes the modes: the outer KVM drops the bit that selects guest
 * mode. */
struct host_counters capacity_of_host(bool may_count_guests)
{
    struct probe_context context;
    probe_context_init_pinned(&context);
    struct group_capacity all = capacity_of_group(&context, "cycles", "instructions");
    struct host_counters counters = {
        .free = all.offered == 0  ? -1
                : all.working > 0 ? all.working
                                  : all.free,
        .miscounts = all.offered > 0 && outcome_is_miscount(try_instructions(&context, false)),
    };
    counters.mixes_modes = all.working > 0 && !counters.miscounts && may_count_guests &&
                           try_instructions(&context, true) == OUTCOME_CORRECT;
    probe_context_deinit(&context);
    return counters;
}

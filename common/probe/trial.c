#include "probe/trial.h"

#include "diagnose/outcome.h"
#include "probe/workload.h"

struct trial trial_between(uint64_t rounds, struct perf_value before, struct perf_value after)
{
    uint64_t enabled_ns = MIN(quantity_rise(before.enabled_ns, after.enabled_ns), QUANTITY_MAX);
    uint64_t running_ns = MIN(quantity_rise(before.running_ns, after.running_ns), enabled_ns);
    return (struct trial){rounds, MIN(after.raw - before.raw, QUANTITY_MAX), enabled_ns, running_ns};
}

struct trial trial_run(int fd, enum event_kind kind)
{
    struct perf_value before = {0}, after = {0};
    bool readable = perf_read(fd, &before) == 0;
    uint64_t rounds = workload_run(kind);
    /* A pinned event that found no counter cannot be read. */
    if (!readable || perf_read(fd, &after) < 0)
        return (struct trial){.rounds = rounds};
    return trial_between(rounds, before, after);
}

static bool is_clean(enum event_kind kind, const struct trial *trial)
{
    return trial->running_ns == trial->enabled_ns && outcome_is_good(outcome_of_trial(kind, trial));
}

struct trial trial_best(int fd, enum event_kind kind)
{
    struct trial best = trial_run(fd, kind);
    for (int attempt = 1; attempt < TRIAL_ATTEMPTS && !is_clean(kind, &best); attempt++) {
        struct trial next = trial_run(fd, kind);
        if (is_clean(kind, &next) || best.running_ns == 0)
            best = next;
    }
    return best;
}

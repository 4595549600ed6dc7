#include "count/bpf/tally.h"

#include "base/memory.h"

enum {
    /* A clock counts as exact if less than one part in this many is an estimate. */
    EXACT_PARTS = 100,
    /* A group's clock and CLOCK_MONOTONIC can differ by NTP's adjustment, and by their resolution. */
    CLOCK_DRIFT_DIVISOR = 1000,
    CLOCK_SLACK_NS = 1000,
};

struct tally *tally_create(const struct event_origins *origins)
{
    struct tally *tally =
        memory_allocate(1, sizeof *tally + origins->counter_count * sizeof *tally->counters);
    tally->references = 1;
    tally->origins = origins;
    tally->takes_slices = true;
    return tally;
}

void tally_close(struct tally *tally)
{
    tally->origins = NULL;
    tally->takes_slices = tally->takes_holders = false;
    tally_release(tally);
}

void tally_release(struct tally *tally)
{
    if (--tally->references > 0)
        return;
    VEC_FREE(&tally->holders);
    free(tally);
}

static uint64_t count_in(const struct slice *slice, int slot)
{
    return (uint32_t)slot < slice->counter_count ? slice->counts[slot] : UNMEASURED;
}

/* The part of the slice for which the counter was on the PMU. */
static double running_share(const struct slice *slice, const struct event_counter *counter)
{
    if (count_in(slice, counter->slot) == UNMEASURED)
        return 0;
    if (counter->clock < 0)
        return 1;
    uint64_t running_ns = quantity_or_zero(count_in(slice, counter->clock));
    bool is_whole = running_ns + running_ns / CLOCK_DRIFT_DIVISOR + CLOCK_SLACK_NS >= slice->counted_ns;
    return !running_ns ? 0 : is_whole ? 1 : (double)running_ns / (double)slice->counted_ns;
}

void tally_add_slice(struct tally *tally, const struct slice *slice, double weight)
{
    tally->unsure_ns = slice->unsure_ns;
    for (size_t i = 0; i < tally->origins->counter_count; i++) {
        const struct event_counter *counter = &tally->origins->counters[i];
        struct counter_sums *sums = &tally->counters[i];
        double share = running_share(slice, counter);
        uint64_t counted_ns = (uint64_t)(share * (double)slice->gross_ns);
        sums->sampled_ns += weight > 0 ? counted_ns : 0;
        sums->lost_ns += weight > 0 ? 0 : slice->gross_ns - counted_ns;
        sums->lost_net_ns += weight > 0 ? 0 : (1 - share) * (double)slice->net_ns;
        if (!(share > 0))
            continue;
        struct activity activity = {.ns = share * (double)slice->net_ns,
                                    .switches = share * slice->ends_in_switch};
        sums->counted_net_ns += weight > 0 ? 0 : activity.ns;
        sums->raw += slice->counts[counter->slot];
        sums->counted_switches += activity.switches;
        sums->was_read = true;
        estimate_add_sample(&sums->estimate, activity, (double)slice->counts[counter->slot], weight);
    }
}

static void add_exact(struct reading *total, uint64_t count, uint64_t ns)
{
    total->raw = quantity_add(total->raw, count);
    total->scaled = quantity_add(total->scaled, count);
    total->enabled_ns = quantity_add(total->enabled_ns, ns);
    total->running_ns = quantity_add(total->running_ns, ns);
}

static void fold_counter(const struct tally *tally, struct counter_sums *sums, struct tally_clock clock,
                         double clock_factor, struct reading *total)
{
    /* A slice and its run time can fall into different readings, so the times need not match the counts. */
    uint64_t untraced_ns = tally->usage.run_ns - tally->traced_ns;
    uint64_t unsampled_ns = quantity_rise(sums->sampled_ns, untraced_ns),
             gap_ns = unsampled_ns + sums->lost_ns;
    uint64_t counted_ns = sums->was_read ? MAX(quantity_rise(gap_ns, tally->usage.run_ns), 1)
                          : gap_ns       ? 0
                                         : tally->usage.run_ns;
    double switches = (double)(tally->usage.sleeps + tally->usage.preemptions) - sums->counted_switches;
    double lost_ns = (sums->lost_net_ns + sums->counted_net_ns) / MAX(clock_factor, 1) - sums->counted_net_ns;
    add_exact(total, sums->raw, counted_ns);
    const struct activity gap = {.ns = (1 - clock.least_steal) * (double)unsampled_ns + MAX(lost_ns, 0),
                                 .switches = MAX(switches, 0),
                                 .unsure_ns = (double)tally->unsure_ns,
                                 .left_steal_ns =
                                     (clock.most_steal - clock.least_steal) * (double)unsampled_ns,
                                 .taken_steal_ns = clock.least_steal * (double)unsampled_ns};
    estimate_fill_gap(&sums->estimate, gap_ns, gap, total);
    *sums = (struct counter_sums){.estimate = sums->estimate};
}

static uint64_t accounted_count(const struct thread_usage *usage, enum event_origin origin)
{
    switch (origin) {
    case FROM_SWITCHES:
        return usage->sleeps + usage->preemptions;
    case FROM_FAULTS:
        return usage->minor_faults + usage->major_faults;
    case FROM_MINOR_FAULTS:
        return usage->minor_faults;
    case FROM_MAJOR_FAULTS:
        return usage->major_faults;
    default:
        return usage->migrations;
    }
}

void tally_fold(struct tally *tally, struct tally_clock clock, struct event_counts *counts)
{
    struct counter_sums *sums = tally->counters;
    counts->cpu_ns = quantity_add(counts->cpu_ns, clock.cpu_ns);
    for (size_t i = 0; i < counts->events.count; i++) {
        struct reading *total = &counts->events.items[i];
        enum event_origin origin = tally->origins->of_event[i];
        if (origin == FROM_CLOCK) {
            uint64_t estimated_ns = clock.estimated_ns > clock.cpu_ns / EXACT_PARTS ? clock.estimated_ns : 0;
            add_exact(total, clock.cpu_ns, clock.cpu_ns);
            total->running_ns -= estimated_ns;
        } else if (origin == FROM_COUNTER && tally->takes_slices) {
            double clock_factor = tally->origins->counters[sums - tally->counters].clock_factor;
            fold_counter(tally, sums++, clock, clock_factor, total);
        } else if (origin != FROM_COUNTER && origin != FROM_NOWHERE) {
            add_exact(total, accounted_count(&tally->usage, origin), clock.cpu_ns);
        }
    }
    tally->usage = (struct thread_usage){0};
    tally->io_ns = tally->stopped_ns = tally->sleep_estimate_ns = tally->queued_estimate_ns = 0;
    tally->blocked_ns = tally->confined_ns = tally->traced_ns = tally->stolen_ns = 0;
    tally->is_late = false;
}

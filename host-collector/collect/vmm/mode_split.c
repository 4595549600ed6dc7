#include "collect/vmm/mode_split.h"

#include <stdlib.h>

#include "base/text.h"

#define LEAST_OF_A_FAIR_SHARE 0.8

enum {
    UNSEEN_PARTS = 50, /* a step may have one part in so many unseen */
    SKEW_PARTS = 1000, /* an interrupt between the reads of two clocks looks like time that was missed */
};

/* There, only loading a vCPU sets a counter's filter for the guest's user mode, and each turn resets it. */
bool mode_split_breaks_when_multiplexed(const char *machine, const char *release)
{
    char *rest;
    unsigned long major = strtoul(release, &rest, 10), minor = *rest ? strtoul(rest + 1, NULL, 10) : 0;
    return text_equal(machine, "aarch64") && (major < 6 || (major == 6 && minor < 6));
}

void mode_split_add(struct mode_split *step, struct mode_split_last *last, struct perf_value both,
                    struct perf_value guest, bool exact_only)
{
    struct perf_value host = both;
    host.raw = quantity_rise(guest.raw, both.raw);
    uint64_t enabled_ns = quantity_rise(last->host.enabled_ns, host.enabled_ns);
    uint64_t running_ns = quantity_rise(last->host.running_ns, host.running_ns);
    if (running_ns >= enabled_ns - enabled_ns / SKEW_PARTS) {
        last->host.enabled_ns = last->guest.enabled_ns = host.enabled_ns - MIN(running_ns, enabled_ns);
    } else if (exact_only) {
        last->host = (struct perf_value){host.raw, last->host.enabled_ns, host.running_ns};
        last->guest = (struct perf_value){guest.raw, last->guest.enabled_ns, guest.running_ns};
    }
    perf_fold(&step->guest, &last->guest, guest);
    perf_fold(&step->host, &last->host, host);
}

static void add_reading(struct reading *total, struct reading step, bool unseen)
{
    if (unseen)
        step = (struct reading){.enabled_ns = step.enabled_ns, .unscheduled_ns = step.enabled_ns};
    total->raw = quantity_add(total->raw, step.raw);
    total->scaled = quantity_add(total->scaled, step.scaled);
    total->enabled_ns = quantity_add(total->enabled_ns, step.enabled_ns);
    total->running_ns = quantity_add(total->running_ns, step.running_ns);
    total->unscheduled_ns = quantity_add(total->unscheduled_ns, step.unscheduled_ns);
}

void mode_split_add_apart(struct mode_split *step, struct mode_split_last *last, struct perf_value both,
                          struct perf_value guest)
{
    struct reading whole = {0}, part = {0};
    perf_fold(&whole, &last->host, both);
    perf_fold(&part, &last->guest, guest);
    /* Host mode is known only as well as the less complete of the two. */
    whole.running_ns = MIN(whole.running_ns, part.running_ns);
    whole.unscheduled_ns = MAX(whole.unscheduled_ns, part.unscheduled_ns);
    whole.raw = quantity_rise(part.raw, whole.raw);
    whole.scaled = quantity_rise(part.scaled, whole.scaled);
    add_reading(&step->guest, part, false);
    add_reading(&step->host, whole, false);
}

/*
 * Turns by the clock are a fair sample of the time. Less than a turn's share means that others held the
 * counters, such as the guest while its measured work ran, and the time that is left says nothing of that.
 */
static bool was_crowded_out(const struct reading *step, size_t sharers)
{
    return (double)step->running_ns * (double)sharers < (double)step->enabled_ns * LEAST_OF_A_FAIR_SHARE;
}

bool mode_split_add_step(struct mode_split *total, const struct mode_split *step, size_t sharers)
{
    bool unseen = step->host.unscheduled_ns > step->host.enabled_ns / UNSEEN_PARTS ||
                  was_crowded_out(&step->host, sharers);
    add_reading(&total->guest, step->guest, unseen);
    add_reading(&total->host, step->host, unseen);
    return !unseen || total->host.unscheduled_ns <= total->host.enabled_ns / 2;
}

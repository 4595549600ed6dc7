#include "analysis/suspect.h"

#include "base/clock.h"

/* Less time on a counter than this tells nothing. */
#define SHORTEST_NS (5 * NS_PER_MS)
/*
 * One instruction in this time is "next to none". A process that does nothing but exit to the VMM retires one
 * in some microseconds, and the timer's interrupts alone retire more. A counter that has lost its hardware
 * still gets the few instructions that KVM emulates, so 0 would be too strict.
 */
#define SLOWEST_NS 100000
/* The few instructions that KVM emulates can also be more than that, but no real work has so low an IPC. */
#define LOWEST_IPC 0.001
#define IPC_LEAST_CYCLES 10000000

/* The most that an event can count in a nanosecond. A vendor's event may add the length of a queue in each
 * cycle. */
#define MOST_CYCLES 10
#define MOST_GENERIC_EVENTS 64
#define MOST_OTHER_EVENTS 2000
/* A counter and the clock are not read at the same moment, and a guest's clock may be coarse. */
#define CLOCK_SLACK_NS (10 * NS_PER_MS)

static bool is_generic(const struct event_meaning *meaning, const char *name)
{
    return meaning->hardware && meaning->generic && text_equal(meaning->generic->name, name);
}

static bool is_cycles(const struct event_meaning *meaning)
{
    return is_generic(meaning, "cycles") || is_generic(meaning, "ref-cycles");
}

/* Nothing can run without these. */
static bool is_steady(const struct event_meaning *meaning)
{
    return is_cycles(meaning) || is_generic(meaning, "instructions") || is_generic(meaning, "branches");
}

static bool has_value(const struct count *count)
{
    return count->value != UNMEASURED && count->status <= EVENT_SUSPECT;
}

static bool has_run(const struct count *count)
{
    return has_value(count) && (count->running_ns > 0 || count->value > 0);
}

static bool is_too_high(const struct event_meaning *meaning, const struct count *count)
{
    double most = is_cycles(meaning) ? MOST_CYCLES
                  : meaning->generic ? MOST_GENERIC_EVENTS
                                     : MOST_OTHER_EVENTS;
    return meaning->hardware && has_value(count) &&
           (double)count->value * count->coverage >
               most * ((double)count->running_ns + (double)CLOCK_SLACK_NS);
}

static bool is_next_to_none(double value, double coverage, double counted_ns)
{
    return counted_ns >= SHORTEST_NS && value * coverage < counted_ns / SLOWEST_NS;
}

static bool is_too_low(const struct target_snapshot *target, const struct count *count)
{
    if (!has_value(count) || target->cpu_ns == UNMEASURED || count->running_ns == UNMEASURED)
        return false;
    /* The time for which the target was on a CPU and the event on a counter. A CPU's events also run while it
     * idles. */
    double counted_ns = MIN((double)target->cpu_ns * count->coverage, (double)count->running_ns);
    return is_next_to_none((double)count->value, count->coverage, counted_ns);
}

static bool lacks_a_steady_event(const struct target_snapshot *target, bool by_one_mode)
{
    VEC_EACH(event, &target->events) {
        const struct event_meaning *meaning = &event->meaning;
        if (is_steady(meaning) && ((meaning->user && meaning->kernel) || by_one_mode) &&
            is_too_low(target, &event->count))
            return true;
    }
    return false;
}

/* In user mode alone, a loop of instructions that trap has next to no instructions for its cycles. */
static bool has_too_low_an_ipc(const struct target_snapshot *target, const struct event_count *instructions)
{
    const struct event_meaning *meaning = &instructions->meaning;
    if (!is_generic(meaning, "instructions") || !has_value(&instructions->count) || !meaning->user ||
        !meaning->kernel)
        return false;
    VEC_EACH(cycles, &target->events)
        if (is_generic(&cycles->meaning, "cycles") && has_value(&cycles->count) &&
            cycles->count.value >= IPC_LEAST_CYCLES &&
            (double)instructions->count.value < LOWEST_IPC * (double)cycles->count.value)
            return true;
    return false;
}

static void mark_rows(process_snapshot_vec *rows, const char *name)
{
    VEC_EACH(row, rows)
        VEC_EACH(part, &row->events)
            if (text_equal(part->name, name) && has_value(&part->count))
                part->count.status = EVENT_SUSPECT;
}

static void mark(struct target_snapshot *target, struct event_count *event)
{
    event->count.status = EVENT_SUSPECT;
    mark_rows(&target->by_process, event->name);
    mark_rows(&target->by_thread, event->name);
}

void suspect_mark(struct target_snapshot *interval, const struct vpmu_state *vpmu)
{
    bool distrusted = vpmu->status == VPMU_MISCOUNTING,
         has_dead_counter = lacks_a_steady_event(interval, false);
    VEC_EACH(event, &interval->events) {
        distrusted |= is_too_high(&event->meaning, &event->count);
        has_dead_counter |= has_too_low_an_ipc(interval, event);
    }
    VEC_EACH(event, &interval->events) {
        const struct count *count = &event->count;
        if (event->meaning.hardware && has_run(count) &&
            (distrusted || event->is_for_other_cpu ||
             (has_dead_counter && (is_too_low(interval, count) || has_too_low_an_ipc(interval, event)))))
            mark(interval, event);
    }
}

void suspect_mark_all(struct target_snapshot *interval)
{
    VEC_EACH(event, &interval->events)
        if (event->meaning.hardware && has_run(&event->count))
            mark(interval, event);
}

bool suspect_doubts(const struct target_snapshot *interval)
{
    VEC_EACH(event, &interval->events) {
        if (event->count.status == EVENT_SUSPECT && !event->is_for_other_cpu)
            return true;
    }
    return lacks_a_steady_event(interval, true);
}

/* A thread that runs is in one mode or the other. */
static bool is_dead_in_both_modes(const struct host_event_count *event)
{
    const struct event_meaning *meaning = &event->meaning;
    const struct count *whole = has_value(&event->both) ? &event->both : &event->host;
    if (!is_steady(meaning) || !meaning->user || !meaning->kernel || !has_value(whole) ||
        (whole == &event->host && !has_value(&event->guest)))
        return false;
    double value = (double)whole->value + (whole == &event->host ? (double)event->guest.value : 0);
    return is_next_to_none(value, whole->coverage, (double)whole->running_ns);
}

void suspect_mark_host(struct host_snapshot *interval, bool pmu_miscounts)
{
    VEC_EACH(event, &interval->events)
        for (enum host_mode mode = 0; mode < HOST_MODE_COUNT; mode++)
            pmu_miscounts |= is_too_high(&event->meaning, host_event_in_mode(event, mode));
    VEC_EACH(event, &interval->events) {
        bool is_wrong = event->meaning.hardware && (pmu_miscounts || is_dead_in_both_modes(event));
        struct count *counts[] = {&event->guest, &event->host, &event->both};
        for (size_t i = 0; is_wrong && i < ARRAY_COUNT(counts); i++)
            if (has_run(counts[i]))
                counts[i]->status = EVENT_SUSPECT;
    }
}

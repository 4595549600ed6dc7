#include "count/perf/window_sample.h"

#include "base/clock.h"
#include "base/memory.h"

enum {
    CLOCK_ERROR_DIVISOR = 20,
    COST_ERROR_DIVISOR = 3,   /* the cost of a switch was measured on another thread */
    LEAST_SOFTWARE_NS = 2000, /* that measurement can come out at nothing */
};

struct window_sample *window_sample_create(const struct event_plan *plan)
{
    return memory_allocate(1,
                           sizeof(struct window_sample) + plan->events.count * sizeof(struct sampled_event));
}

void window_sample_clear(struct window_sample *sample, const struct event_plan *plan)
{
    memset(sample, 0, sizeof *sample + plan->events.count * sizeof *sample->events);
}

/*
 * The agent ends a span by waking up. If the target has every CPU then, that is one more switch among the few
 * dozen of a window, and none of its own. Returns the least chance of that.
 */
static double chance_of_preemption(uint64_t cpu_ns, uint64_t span_ns, size_t cpus)
{
    return MAX(MIN((double)cpu_ns / (double)MAX(span_ns, 1) - ((double)cpus - 1), 1), 0);
}

/* Reprogramming the PMU can be most of a thread's time in a window. The rate leaves that time out. */
uint64_t window_sample_end_span(struct window_sample *sample, const struct event_counts *counts,
                                const struct event_plan *plan, const struct switch_cost *cost,
                                struct window_state state)
{
    uint64_t all_switches = counts->events.items[plan->switches_event].raw;
    uint64_t gross_ns = quantity_rise(sample->cpu_ns, counts->cpu_ns),
             switches = quantity_rise(sample->switches, all_switches);
    uint64_t net_ns = MAX(quantity_rise(switches * cost->clocked_ns, gross_ns), gross_ns / 16 + 1);
    uint64_t now_ns = clock_monotonic_ns();
    double own_switches =
        MAX((double)switches - chance_of_preemption(gross_ns, now_ns - sample->time_ns, state.cpus), 0);
    sample->time_ns = now_ns;
    sample->cpu_ns = counts->cpu_ns;
    sample->switches = all_switches;
    for (size_t i = 0; i < plan->events.count; i++) {
        struct sampled_event *event = &sample->events[i];
        const struct reading *now = &counts->events.items[i];
        uint64_t enabled_ns = now->enabled_ns - event->last.enabled_ns;
        uint64_t scheduled_ns = quantity_rise(now->unscheduled_ns - event->last.unscheduled_ns, enabled_ns);
        if (plan->events.items[i].encoding.hardware && !state.is_open) {
            /* They have counted for a moment while they were being opened. */
            double share = (double)quantity_rise(enabled_ns, gross_ns) / (double)MAX(gross_ns, 1);
            event->gap.ns += share * (double)gross_ns;
            event->gap.switches += share * (double)switches;
        } else if (plan->events.items[i].encoding.hardware) {
            /* The two clocks can differ by all of the reprogramming. Beyond that, some threads had no
             * counters. */
            uint64_t least_ns =
                quantity_rise(switches * cost->hardware_ns + gross_ns / CLOCK_ERROR_DIVISOR, gross_ns);
            bool is_partial = state.weight > 0 && (enabled_ns < least_ns || (!enabled_ns && gross_ns));
            double covered = is_partial || !enabled_ns ? (double)enabled_ns / (double)MAX(gross_ns, 1) : 1;
            double share = enabled_ns ? covered * (double)scheduled_ns / (double)enabled_ns : 0;
            if (share > 0)
                estimate_add_sample(
                    &event->estimate,
                    (struct activity){.ns = share * (double)net_ns, .switches = share * own_switches},
                    (double)(now->scaled - event->last.scaled), state.weight);
            if (is_partial || (!enabled_ns && gross_ns > NS_PER_MS)) {
                event->gap.ns += (1 - covered) * (double)net_ns;
                event->gap.switches += (1 - covered) * (double)switches;
            }
        }
        /* perf skips a switch between threads that inherited the same events, but not in a window. */
        event->gap.unsure_ns =
            (double)cost->clocked_ns / COST_ERROR_DIVISOR + (double)MAX(cost->software_ns, LEAST_SOFTWARE_NS);
        event->last = *now;
    }
    return switches;
}

uint64_t window_sample_fill_gaps(struct window_sample *sample, struct event_counts *counts)
{
    uint64_t longest_ns = 0;
    for (size_t i = 0; i < counts->events.count; i++) {
        struct sampled_event *event = &sample->events[i];
        estimate_fill_gap(&event->estimate, (uint64_t)event->gap.ns, event->gap, &counts->events.items[i]);
        longest_ns = MAX(longest_ns, (uint64_t)event->gap.ns);
        event->gap = (struct activity){0};
        event->last = counts->events.items[i];
    }
    return longest_ns;
}

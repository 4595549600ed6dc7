#include "count/perf/window_sample.h"

#include "base/clock.h"
#include "base/memory.h"

struct window_sample *window_sample_create(const struct event_plan *plan)
{
    return memory_allocate(1,
                           sizeof(struct window_sample) + plan->events.count * sizeof(struct sampled_event));
}

void window_sample_clear(struct window_sample *sample, const struct event_plan *plan)
{
    memset(sample, 0, sizeof *sample + plan->events.count * sizeof *sample->events);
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
    double weight = MAX(state.weight, 1) * (double)gross_ns;
    sample->cpu_ns = counts->cpu_ns;
    sample->switches = all_switches;
    for (size_t i = 0; i < plan->events.count; i++) {
        struct sampled_event *event = &sample->events[i];
        const struct reading *now = &counts->events.items[i];
        uint64_t enabled_ns = now->enabled_ns - event->last.enabled_ns;
        uint64_t scheduled_ns = quantity_rise(now->unscheduled_ns - event->last.unscheduled_ns, enabled_ns);
        if (plan->events.items[i].encoding.hardware && !state.is_open) {
            event->gap_ns += quantity_rise(enabled_ns, gross_ns);
        } else if (plan->events.items[i].encoding.hardware && scheduled_ns) {
            /* Of the time without a break, only the end says anything about the windows that may follow. */
            event->estimate.is_used |= !(state.weight > 0) && gross_ns > NS_PER_MS;
            estimate_add_sample(&event->estimate,
                                weight * (double)(now->scaled - event->last.scaled) / (double)net_ns,
                                weight * (double)scheduled_ns / (double)enabled_ns);
        }
        event->last = *now;
    }
    return switches;
}

uint64_t window_sample_fill_gaps(struct window_sample *sample, struct event_counts *counts)
{
    uint64_t longest_ns = 0;
    for (size_t i = 0; i < counts->events.count; i++) {
        struct sampled_event *event = &sample->events[i];
        estimate_fill_gap(&event->estimate, event->gap_ns, &counts->events.items[i]);
        longest_ns = MAX(longest_ns, event->gap_ns);
        event->gap_ns = 0;
        event->last = counts->events.items[i];
    }
    return longest_ns;
}

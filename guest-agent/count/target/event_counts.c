#include "count/target/event_counts.h"

void event_counts_init(struct event_counts *counts, const struct event_plan *plan)
{
    *counts = (struct event_counts){0};
    VEC_EACH(event, &plan->events)
        VEC_ADD(&counts->events)->status = event->status;
}

void event_counts_deinit(struct event_counts *counts)
{
    VEC_FREE(&counts->events);
}

void event_counts_clear(struct event_counts *counts)
{
    VEC_EACH(event, &counts->events)
        *event = (struct reading){.status = event->status};
    counts->cpu_ns = counts->missed_ns = 0;
    counts->cause = INCOMPLETE_NONE;
}

void event_counts_add(struct event_counts *counts, const struct event_counts *part)
{
    for (size_t i = 0; i < counts->events.count; i++) {
        struct reading *sum = &counts->events.items[i];
        const struct reading *more = &part->events.items[i];
        sum->status = MAX(sum->status, more->status);
        sum->raw = quantity_add(sum->raw, more->raw);
        sum->enabled_ns = quantity_add(sum->enabled_ns, more->enabled_ns);
        sum->running_ns = quantity_add(sum->running_ns, more->running_ns);
        sum->scaled = quantity_add(sum->scaled, more->scaled);
        sum->unscheduled_ns = quantity_add(sum->unscheduled_ns, more->unscheduled_ns);
    }
    counts->cpu_ns = quantity_add(counts->cpu_ns, part->cpu_ns);
}

void event_counts_set_status(reading_vec *events, enum event_status status)
{
    VEC_EACH(event, events)
        if (event->status == EVENT_COUNTED)
            event->status = status;
}

void event_counts_report(const struct event_counts *counts, const struct event_plan *plan,
                         reading_vec *events)
{
    for (size_t i = 0; i < plan->requested_count; i++)
        VEC_PUSH(events, counts->events.items[i]);
}

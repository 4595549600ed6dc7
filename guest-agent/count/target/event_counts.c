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

void event_counts_add_rise(struct reading *sum, const struct reading *before, const struct reading *now)
{
    sum->status = MAX(sum->status, now->status);
    sum->raw = quantity_add(sum->raw, now->raw - before->raw);
    sum->enabled_ns = quantity_add(sum->enabled_ns, now->enabled_ns - before->enabled_ns);
    sum->running_ns = quantity_add(sum->running_ns, now->running_ns - before->running_ns);
    sum->scaled = quantity_add(sum->scaled, now->scaled - before->scaled);
    sum->unscheduled_ns = quantity_add(sum->unscheduled_ns, now->unscheduled_ns - before->unscheduled_ns);
}

void event_counts_add(struct event_counts *counts, const struct event_counts *part)
{
    for (size_t i = 0; i < counts->events.count; i++)
        event_counts_add_rise(&counts->events.items[i], &(struct reading){0}, &part->events.items[i]);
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

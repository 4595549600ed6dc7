#include "count/event_counts.h"

void tally_init(struct tally *tally, const struct plan *plan)
{
    *tally = (struct tally){0};
    VEC_EACH(event, &plan->events)
        VEC_ADD(&tally->events)->status = event->status;
}

void tally_deinit(struct tally *tally)
{
    VEC_FREE(&tally->events);
}

void tally_clear(struct tally *tally)
{
    VEC_EACH(event, &tally->events)
        *event = (struct reading){.status = event->status};
    tally->cpu_ns = tally->missed_ns = 0;
    tally->cause = INCOMPLETE_NONE;
}

void tally_add(struct tally *tally, const struct tally *part)
{
    for (size_t i = 0; i < tally->events.count; i++) {
        struct reading *sum = &tally->events.items[i];
        const struct reading *more = &part->events.items[i];
        sum->status = MAX(sum->status, more->status);
        sum->raw = quantity_add(sum->raw, more->raw);
        sum->enabled_ns = quantity_add(sum->enabled_ns, more->enabled_ns);
        sum->running_ns = quantity_add(sum->running_ns, more->running_ns);
        sum->scaled = quantity_add(sum->scaled, more->scaled);
        sum->blind_ns = quantity_add(sum->blind_ns, more->blind_ns);
    }
    tally->cpu_ns = quantity_add(tally->cpu_ns, part->cpu_ns);
}

void tally_refuse(reading_vec *events, enum event_status status)
{
    VEC_EACH(event, events)
        if (event->status == EVENT_COUNTED)
            event->status = status;
}

void tally_report(const struct tally *tally, const struct plan *plan, reading_vec *events)
{
    for (size_t i = 0; i < plan->asked; i++)
        VEC_PUSH(events, tally->events.items[i]);
}

#include "analysis/targets.h"

#include "analysis/count.h"
#include "analysis/figures.h"
#include "analysis/suspect.h"
#include "base/text.h"

static const struct reading zero_reading;
static const struct target_reading zero_target;

void target_history_deinit(struct target_history *history)
{
    guest_reading_deinit(&history->last);
    VEC_FREE(&history->events);
    *history = (struct target_history){0};
}

/* Names are parsed once for each epoch. */
static void learn_events(struct target_history *history, const struct guest_reading *reading)
{
    if (history->has_last && history->last.epoch == reading->epoch &&
        history->events.count == reading->events.count)
        return;
    history->events.count = 0;
    VEC_EACH(spec, &reading->events)
        VEC_PUSH(&history->events, event_count_of(spec));
}

static void keep(struct target_history *history, const struct guest_reading *reading)
{
    learn_events(history, reading);
    guest_reading_deinit(&history->last);
    history->interrupted = false;
    history->has_last = true;
    history->last = *reading;
    VEC_UNSHARE(&history->last.events);
    VEC_UNSHARE(&history->last.targets);
    VEC_EACH(target, &history->last.targets) {
        VEC_UNSHARE(&target->events);
        VEC_UNSHARE(&target->by_process);
        VEC_EACH(process, &target->by_process)
            VEC_UNSHARE(&process->events);
    }
}

void target_history_start(struct target_history *history, const struct vm_sample *sample)
{
    target_history_deinit(history);
    if (sample->guest)
        keep(history, sample->guest);
    history->interrupted = sample->agent != AGENT_CONNECTED;
}

static const struct reading *reading_at(const reading_vec *readings, size_t index)
{
    return readings && index < readings->count ? &readings->items[index] : &zero_reading;
}

/* A guest's events, as the agent has them and as they are shown. */
struct guest_events {
    const struct guest_reading *reading;
    const event_count_vec *shown;
};

static void count_events(event_count_vec *counts, const struct guest_events *guest, const reading_vec *before,
                         const reading_vec *now)
{
    VEC_RESERVE(counts, guest->shown->count);
    for (size_t i = 0; i < guest->shown->count && i < now->count; i++) {
        struct event_count *event = &counts->items[counts->count++];
        *event = guest->shown->items[i];
        event->count = count_between(reading_at(before, i), &now->items[i]);
        count_multiply(&event->count, event_unit_factor(&guest->reading->events.items[i].unit));
    }
}

void target_add_remainder(struct target_snapshot *target)
{
    struct process_snapshot rest = {.events = target->events};
    VEC_UNSHARE(&rest.events);
    VEC_EACH(event, &rest.events) {
        VEC_EACH(process, &target->by_process) {
            const struct event_count *part = event_counts_find(&process->events, event->name);
            if (part && part->count.value != UNMEASURED)
                event->count.value = quantity_rise(part->count.value, event->count.value);
        }
    }
    VEC_PUSH(&target->by_process, rest);
}

/* Rows keep their order from one reading to the next, so the search goes on from the last one found. */
static const struct process_reading *find_process(const struct target_reading *target,
                                                  const struct process_reading *wanted, size_t *cursor)
{
    for (size_t tried = 0; tried < target->by_process.count; tried++) {
        const struct process_reading *process =
            &target->by_process.items[(*cursor)++ % target->by_process.count];
        if (process->pid == wanted->pid && process->start_ticks == wanted->start_ticks)
            return process;
    }
    return NULL;
}

static void count_processes(struct target_snapshot *target, const struct guest_events *guest,
                            const struct target_reading *before, const struct target_reading *now)
{
    size_t cursor = 0;
    VEC_EACH(process, &now->by_process) {
        const struct process_reading *earlier = find_process(before, process, &cursor);
        struct process_snapshot *row = VEC_ADD(&target->by_process);
        row->pid = process->pid;
        row->start_ticks = process->start_ticks;
        TEXT_COPY(row->name, process->name);
        count_events(&row->events, guest, earlier ? &earlier->events : NULL, &process->events);
    }
    target_add_remainder(target);
}

static struct target_snapshot *add_target(struct vm_snapshot *interval, const struct target_reading *reading)
{
    struct target_snapshot *target = VEC_ADD(&interval->targets);
    TEXT_COPY(target->name, reading->name);
    target->kind = reading->kind;
    return target;
}

static void add_unread(struct vm_snapshot *interval, const struct guest_events *guest,
                       const struct target_reading *reading, enum incomplete cause)
{
    struct target_snapshot *target = add_target(interval, reading);
    target_snapshot_set_unread(target);
    target->incomplete = cause;
    count_events(&target->events, guest, &reading->events, &reading->events);
    VEC_EACH(event, &target->events)
        event->count = count_unread(event->count.status);
    if (guest->reading->per_process)
        target_add_remainder(target);
}

static bool went_back(const struct target_reading *before, const struct target_reading *now)
{
    for (size_t i = 0; i < now->events.count; i++)
        if (now->events.items[i].status == EVENT_COUNTED &&
            count_went_back(reading_at(&before->events, i), &now->events.items[i]))
            return true;
    return now->watched_ns < before->watched_ns;
}

static void add_read(struct vm_snapshot *interval, const struct guest_events *guest,
                     const struct target_reading *before, const struct target_reading *now,
                     enum incomplete cause)
{
    if (went_back(before, now)) {
        add_unread(interval, guest, now, INCOMPLETE_READ_FAILED);
        return;
    }
    struct target_snapshot *target = add_target(interval, now);
    FIGURES_EACH(figure, SHOWN_IN_DATA, true) {
        uint64_t value = *figure_in_reading(figure->id, now);
        *figure_in_snapshot(figure, target) =
            figure->total == TOTAL_PEAK ? value
                                        : quantity_rise(*figure_in_reading(figure->id, before), value);
    }
    target->peak_processes = MAX(now->peak_processes, MAX(before->processes, now->processes));
    target->peak_threads = MAX(now->peak_threads, MAX(before->threads, now->threads));
    target->span_ns = now->watched_ns - before->watched_ns;

    target->incomplete = cause;
    if (cause == INCOMPLETE_NONE && now->incomplete_count != before->incomplete_count)
        target->incomplete = now->incomplete;
    count_events(&target->events, guest, &before->events, &now->events);
    if (guest->reading->per_process)
        count_processes(target, guest, before, now);
    suspect_mark(target, &interval->vpmu);
}

static const struct target_reading *earlier_target(const struct guest_reading *before,
                                                   const struct target_reading *target)
{
    VEC_EACH(earlier, &before->targets)
        if (earlier->selector == target->selector && earlier->generation == target->generation &&
            text_equal(earlier->name, target->name))
            return earlier;
    return &zero_target;
}

void target_history_advance(struct target_history *history, const struct vm_sample *sample,
                            struct vm_snapshot *interval)
{
    const struct guest_reading *now = sample->guest;
    if (!now) {
        history->interrupted |= sample->agent != AGENT_CONNECTED;
        VEC_EACH(target, &history->last.targets)
            add_unread(interval, &(struct guest_events){&history->last, &history->events}, target,
                       history->interrupted ? INCOMPLETE_LINK_LOST : INCOMPLETE_AGENT_LATE);
        return;
    }
    bool same_epoch = history->has_last && history->last.epoch == now->epoch;
    bool gap =
        (!same_epoch && (history->has_last || history->interrupted)) || sample->agent != AGENT_CONNECTED;
    enum incomplete cause = gap ? INCOMPLETE_LINK_LOST : INCOMPLETE_NONE;
    learn_events(history, now);
    const struct guest_events guest = {now, &history->events};
    VEC_RESERVE(&interval->targets, now->targets.count);
    VEC_EACH(target, &now->targets) {
        if (same_epoch)
            add_read(interval, &guest, earlier_target(&history->last, target), target, cause);
        else if (now->first)
            add_read(interval, &guest, &zero_target, target, cause);
        else /* The epoch began before what the merge has seen, so this can only be a baseline. */
            add_unread(interval, &guest, target, gap ? INCOMPLETE_LINK_LOST : INCOMPLETE_AGENT_LATE);
    }
    keep(history, now);
}

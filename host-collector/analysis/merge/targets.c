#include "analysis/merge/targets.h"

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
    guest_reading_keep(&history->last, reading);
    history->interrupted = false;
    history->has_last = true;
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

void target_add_remainder(const struct target_snapshot *target, process_snapshot_vec *rows)
{
    struct process_snapshot rest = {.events = target->events};
    VEC_UNSHARE(&rest.events);
    VEC_EACH(event, &rest.events) {
        VEC_EACH(process, rows) {
            const struct event_count *part = event_counts_find(&process->events, event->name);
            if (part && part->count.value != UNMEASURED)
                event->count.value = quantity_rise(part->count.value, event->count.value);
        }
    }
    VEC_PUSH(rows, rest);
}

/* Rows keep their order from one reading to the next, so the search goes on from the last one found. */
static const struct process_reading *find_row(const process_reading_vec *rows,
                                              const struct process_reading *wanted, size_t *cursor)
{
    for (size_t tried = 0; tried < rows->count; tried++) {
        const struct process_reading *row = &rows->items[(*cursor)++ % rows->count];
        if (row->pid == wanted->pid && row->tid == wanted->tid && row->start_ticks == wanted->start_ticks)
            return row;
    }
    return NULL;
}

static void count_rows(const struct target_snapshot *target, process_snapshot_vec *rows,
                       const struct guest_events *guest, const process_reading_vec *before,
                       const process_reading_vec *now)
{
    size_t cursor = 0;
    VEC_EACH(reading, now) {
        const struct process_reading *earlier = find_row(before, reading, &cursor);
        struct process_snapshot *row = VEC_ADD(rows);
        row->pid = reading->pid;
        row->tid = reading->tid;
        row->start_ticks = reading->start_ticks;
        TEXT_COPY(row->name, reading->name);
        count_events(&row->events, guest, earlier ? &earlier->events : NULL, &reading->events);
    }
    target_add_remainder(target, rows);
}

static struct target_snapshot *add_target(struct vm_snapshot *interval, const struct target_reading *reading)
{
    struct target_snapshot *target = VEC_ADD(&interval->targets);
    TEXT_COPY(target->name, reading->name);
    if (!TEXT_COPY(target->argument, reading->argument))
        TEXT_COPY(target->argument, "-");
    target->kind = reading->kind;
    target->method = reading->method;
    TEXT_COPY(target->method_reason, reading->method_reason);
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
        target_add_remainder(target, &target->by_process);
    if (guest->reading->per_thread)
        target_add_remainder(target, &target->by_thread);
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
        count_rows(target, &target->by_process, guest, &before->by_process, &now->by_process);
    if (guest->reading->per_thread)
        count_rows(target, &target->by_thread, guest, &before->by_thread, &now->by_thread);
    lists_between(target->lists, before->lists, now->lists, TARGET_LIST_COUNT);
    suspect_mark(target, &interval->vpmu);
    if (interval->has_guest && quantity_or_zero(interval->guest.counter_losses) > 0)
        suspect_mark_all(target);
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

/* An epoch's first reading covers the time for which its targets have been watched. */
static uint64_t first_span_ns(const struct vm_snapshot *interval, const struct guest_reading *first)
{
    uint64_t watched_ns = 0;
    VEC_EACH(target, &first->targets)
        watched_ns = MAX(watched_ns, target->watched_ns);
    return watched_ns ? watched_ns : interval->span_ns;
}

static void add_guest_figures(struct vm_snapshot *interval, const struct guest_reading *before,
                              const struct guest_reading *now)
{
    interval->has_guest = true;
    interval->guest.span_ns = before && before->time_ns ? quantity_rise(before->time_ns, now->time_ns)
                                                        : first_span_ns(interval, now);
    FIGURES_EACH_OF(figure, SOURCE_GUEST)
        *figure_in_snapshot(figure, &interval->guest) = quantity_rise(
            before ? *figure_in_reading(figure->id, before) : 0, *figure_in_reading(figure->id, now));
    static const struct list none[GUEST_LIST_COUNT];
    lists_between(interval->guest.lists, before ? before->lists : none, now->lists, GUEST_LIST_COUNT);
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
    if (same_epoch || now->first)
        add_guest_figures(interval, same_epoch ? &history->last : NULL, now);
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

#include "analysis/merge/totals.h"

#include "analysis/count.h"
#include "analysis/exit_sums.h"
#include "analysis/figures.h"
#include "analysis/merge/host_sums.h"
#include "analysis/merge/targets.h"
#include "base/text.h"

#define OVERFLOW_TARGET "(further names)"

void totals_deinit(struct totals *totals)
{
    vm_snapshot_deinit(&totals->sum);
}

static void add_events(event_count_vec *sums, const event_count_vec *parts, bool was_read)
{
    for (size_t i = 0; i < parts->count; i++) {
        const struct event_count *part = &parts->items[i];
        bool in_place = i < sums->count && text_equal(sums->items[i].name, part->name);
        struct event_count *sum = in_place ? &sums->items[i] : event_counts_find(sums, part->name);
        if (!sum) {
            sum = VEC_ADD(sums);
            *sum = *part;
            sum->count = count_sum_start();
        }
        /* A reading that did not come says nothing of the event; the target's `incomplete` covers it. */
        if (was_read || part->count.status != EVENT_NOT_COUNTED)
            count_sum_add(&sum->count, &part->count);
    }
}

static int compare_rows(const struct process_snapshot *one, const struct process_snapshot *other)
{
    const uint64_t left[] = {one->pid, one->tid, one->start_ticks},
                   right[] = {other->pid, other->tid, other->start_ticks};
    for (size_t i = 0; i < ARRAY_COUNT(left); i++)
        if (left[i] != right[i])
            return left[i] < right[i] ? -1 : 1;
    return 0;
}

/* The rows of a sum are sorted. Gives the place of the first that is not before `row`. */
static size_t place_of(const process_snapshot_vec *sums, const struct process_snapshot *row)
{
    size_t low = 0, high = sums->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare_rows(&sums->items[middle], row) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A sum's row of pid 0 only marks it as split: the remainder is worked out when it is finished. */
static void add_row(struct totals *totals, process_snapshot_vec *sums, const struct process_snapshot *row)
{
    size_t place = place_of(sums, row);
    if (place == sums->count || compare_rows(&sums->items[place], row) != 0) {
        if (row->pid && totals->processes >= TOTALS_PROCESSES_MAX)
            return;
        totals->processes++;
        VEC_ADD(sums);
        struct process_snapshot *gap = &sums->items[place];
        memmove(gap + 1, gap, (sums->count - 1 - place) * sizeof *gap);
        *gap = (struct process_snapshot){.pid = row->pid, .tid = row->tid, .start_ticks = row->start_ticks};
    }
    TEXT_COPY(sums->items[place].name, row->name);
    if (row->pid)
        add_events(&sums->items[place].events, &row->events, true);
}

static struct target_snapshot *target_sum(struct vm_snapshot *total, const struct target_snapshot *part)
{
    struct target_snapshot *sum = vm_snapshot_target(total, part->name);
    bool overflows = !sum && part->kind == TARGET_TOP && total->targets.count >= TOTALS_TARGETS_MAX;
    if (overflows)
        sum = vm_snapshot_target(total, OVERFLOW_TARGET);
    if (sum)
        return sum;
    sum = VEC_ADD(&total->targets);
    TEXT_COPY(sum->name, overflows ? OVERFLOW_TARGET : part->name);
    TEXT_COPY(sum->argument, overflows ? "-" : part->argument);
    sum->kind = part->kind;
    sum->incomplete = overflows ? INCOMPLETE_LIMIT : INCOMPLETE_NONE;
    target_snapshot_set_unread(sum);
    return sum;
}

static uint64_t peak(uint64_t so_far, uint64_t now)
{
    return so_far == UNMEASURED || now > so_far ? now : so_far;
}

static void add_target(struct totals *totals, const struct target_snapshot *part)
{
    struct target_snapshot *sum = target_sum(&totals->sum, part);
    bool had_cpu_time = sum->cpu_ns != UNMEASURED;
    FIGURES_EACH(figure, SHOWN_IN_DATA, true) {
        uint64_t *total = figure_in_snapshot(figure, sum);
        uint64_t value = *figure_in_snapshot(figure, part);
        bool has_gap =
            part->cpu_ns != UNMEASURED && (value == UNMEASURED || (had_cpu_time && *total == UNMEASURED));
        if (figure->total != TOTAL_PEAK)
            *total = figure->total == TOTAL_WHOLE_SPAN && has_gap ? UNMEASURED : quantity_add(*total, value);
        else if (part->span_ns != UNMEASURED)
            *total = peak(*total, *(const uint64_t *)((const char *)part + figure->peak_offset));
    }
    sum->span_ns = quantity_add(sum->span_ns, part->span_ns);
    if (!text_equal(sum->name, part->name))
        sum->span_ns = MIN(sum->span_ns, totals->sum.span_ns);

    /* The next reading makes up for a late one. Any other cause stays. */
    if (sum->incomplete == INCOMPLETE_NONE || sum->incomplete == INCOMPLETE_AGENT_LATE)
        sum->incomplete = totals->interrupted ? INCOMPLETE_LINK_LOST : part->incomplete;
    add_events(&sum->events, &part->events, part->span_ns != UNMEASURED);
    VEC_EACH(row, &part->by_process)
        add_row(totals, &sum->by_process, row);
    VEC_EACH(row, &part->by_thread)
        add_row(totals, &sum->by_thread, row);
    lists_add(sum->lists, part->lists, TARGET_LIST_COUNT);
    delays_add(&sum->delays, &part->delays);
    if (part->method) {
        sum->method = part->method;
        TEXT_COPY(sum->method_reason, part->method_reason);
    }
}

static void add_guest(struct vm_snapshot *sum, const struct guest_snapshot *part)
{
    if (!sum->has_guest) {
        sum->has_guest = true;
        sum->guest = *part;
        lists_unshare(sum->guest.lists, GUEST_LIST_COUNT);
        return;
    }
    sum->guest.span_ns = quantity_add(sum->guest.span_ns, part->span_ns);
    lists_add(sum->guest.lists, part->lists, GUEST_LIST_COUNT);
    FIGURES_EACH_OF(figure, SOURCE_GUEST)
        *figure_in_snapshot(figure, &sum->guest) =
            quantity_add(*figure_in_snapshot(figure, &sum->guest), *figure_in_snapshot(figure, part));
}

void totals_add(struct totals *totals, const struct vm_snapshot *interval)
{
    struct vm_snapshot *sum = &totals->sum;
    sum->is_total = true;
    sum->wall_ns = interval->wall_ns;
    sum->elapsed_ns = interval->elapsed_ns;
    sum->span_ns = quantity_add(sum->span_ns, interval->span_ns);
    sum->vm = interval->vm;
    sum->agent = interval->agent;
    sum->vpmu = interval->vpmu;
    VEC_EACH(target, &interval->targets)
        add_target(totals, target);
    totals->interrupted &= interval->targets.count == 0;
    delays_add(&sum->delays, &interval->delays);
    lists_add(&sum->neighbours, &interval->neighbours, 1);
    if (interval->has_guest)
        add_guest(sum, &interval->guest);
    if (interval->has_host) {
        if (!sum->has_host)
            host_sums_start(&sum->host);
        sum->has_host = true;
        host_sums_add(&sum->host, &interval->host, totals->has_gap);
    }
    if (vm_snapshot_timed_ns(interval) == UNMEASURED)
        sum->host.untimed_ns = quantity_add(sum->host.untimed_ns, interval->span_ns);
    if (interval->has_exits) {
        sum->has_exits = true;
        exit_sums_add(&sum->exits, &interval->exits);
    } else {
        sum->without_exits_ns = quantity_add(sum->without_exits_ns, interval->span_ns);
    }
}

static void finish_events(event_count_vec *events)
{
    VEC_EACH(event, events)
        count_sum_finish(&event->count);
}

static void finish_rows(const struct target_snapshot *target, process_snapshot_vec *rows)
{
    if (!rows->count)
        return;
    VEC_FREE(&rows->items[0].events);
    VEC_REMOVE(rows, 0);
    VEC_EACH(row, rows)
        finish_events(&row->events);
    target_add_remainder(target, rows);
}

void totals_finish(const struct totals *totals, struct vm_snapshot *total)
{
    vm_snapshot_copy(total, &totals->sum);
    VEC_EACH(target, &total->targets) {
        finish_events(&target->events);
        finish_rows(target, &target->by_process);
        finish_rows(target, &target->by_thread);
        lists_sort(target->lists, TARGET_LIST_COUNT);
    }
    lists_sort(total->guest.lists, GUEST_LIST_COUNT);
    host_sums_finish(&total->host);
    exit_sums_sort(&total->exits);
    list_sort(&total->neighbours);
}

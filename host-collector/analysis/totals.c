#include "analysis/totals.h"

#include "analysis/count.h"
#include "analysis/exit_sums.h"
#include "analysis/figures.h"
#include "analysis/findings.h"
#include "analysis/host_sums.h"
#include "analysis/targets.h"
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

/* The rows of a sum are in order of pid and start time. Gives the place of the first that is not before
 * `row`. */
static size_t place_of(const struct target_snapshot *sum, const struct process_snapshot *row)
{
    size_t low = 0, high = sum->by_process.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const struct process_snapshot *other = &sum->by_process.items[middle];
        if (other->pid < row->pid || (other->pid == row->pid && other->start_ticks < row->start_ticks))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A sum's row of pid 0 only marks it as split: the remainder is worked out when it is finished. */
static void add_process(struct totals *totals, struct target_snapshot *sum,
                        const struct process_snapshot *row)
{
    size_t place = place_of(sum, row);
    if (place == sum->by_process.count || sum->by_process.items[place].pid != row->pid ||
        sum->by_process.items[place].start_ticks != row->start_ticks) {
        if (row->pid && totals->processes >= TOTALS_PROCESSES_MAX)
            return;
        totals->processes++;
        VEC_ADD(&sum->by_process);
        struct process_snapshot *gap = &sum->by_process.items[place];
        memmove(gap + 1, gap, (sum->by_process.count - 1 - place) * sizeof *gap);
        *gap = (struct process_snapshot){.pid = row->pid, .start_ticks = row->start_ticks};
    }
    TEXT_COPY(sum->by_process.items[place].name, row->name);
    if (row->pid)
        add_events(&sum->by_process.items[place].events, &row->events, true);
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
    FIGURES_EACH(figure, SHOWN_IN_DATA, true) {
        uint64_t *total = figure_in_snapshot(figure, sum);
        if (figure->total != TOTAL_PEAK)
            *total = quantity_add(*total, *figure_in_snapshot(figure, part));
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
        add_process(totals, sum, row);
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

void totals_finish(const struct totals *totals, struct vm_snapshot *total)
{
    vm_snapshot_copy(total, &totals->sum);
    VEC_EACH(target, &total->targets) {
        finish_events(&target->events);
        if (!target->by_process.count)
            continue;
        VEC_FREE(&target->by_process.items[0].events);
        VEC_REMOVE(&target->by_process, 0);
        VEC_EACH(row, &target->by_process)
            finish_events(&row->events);
        target_add_remainder(target);
    }
    host_sums_finish(&total->host);
    exit_sums_sort(&total->exits);
    findings_judge(total);
}

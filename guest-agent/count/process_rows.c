#include "count/process_rows.h"

#include "base/text.h"

/* A collector drops a late reading for the one that follows it. */
enum {
    LAST_REPORTS = 2
};

/* Shares of a row's CPU time that may be missing from it: before that is said, and before it has no row. */
enum {
    LATE_DIVISOR = 100,
    USELESS_DIVISOR = 10
};

size_t rows_limit(size_t events)
{
    return MIN(READING_PROCESSES_MAX, READING_PROCESS_EVENTS_MAX / MAX(events, 1));
}

static void destroy_row(struct rows *rows, struct row *row)
{
    tally_deinit(&row->tally);
    free(row);
    ++*rows->room;
}

void rows_deinit(struct rows *rows)
{
    VEC_EACH(row, &rows->list)
        destroy_row(rows, *row);
    VEC_FREE(&rows->list);
}

struct row *rows_add(struct rows *rows, const struct plan *plan, struct process *process)
{
    /* A process that has left the target can come back before the next reading. */
    VEC_EACH(row, &rows->list) {
        if ((*row)->pid == (uint32_t)process->pid && (*row)->start_ticks == process->start_ticks) {
            (*row)->ended = false;
            (*row)->last_reports = 0;
            return *row;
        }
    }
    if (*rows->room == 0) {
        rows->full = true;
        return NULL;
    }
    --*rows->room;
    struct row *row = NEW(struct row);
    row->pid = (uint32_t)process->pid;
    row->start_ticks = process->start_ticks;
    TEXT_COPY(row->name, process_name(process));
    tally_init(&row->tally, plan);
    VEC_PUSH(&rows->list, row);
    return row;
}

void rows_report(struct rows *rows, const struct plan *plan, struct target_reading *reading)
{
    size_t kept = 0;
    for (size_t i = 0; i < rows->list.count; i++) {
        struct row *row = rows->list.items[i];
        if (row->ended && !row->reported && row->tally.missed_ns > row->tally.cpu_ns / USELESS_DIVISOR) {
            destroy_row(rows, row);
            continue;
        }
        row->reported = true;
        rows->late |= row->tally.missed_ns > row->tally.cpu_ns / LATE_DIVISOR;
        struct process_reading *process = VEC_ADD(&reading->by_process);
        process->pid = row->pid;
        process->start_ticks = row->start_ticks;
        TEXT_COPY(process->name, row->name);
        tally_report(&row->tally, plan, &process->events);
        if (row->ended && ++row->last_reports == LAST_REPORTS)
            destroy_row(rows, row);
        else
            rows->list.items[kept++] = row;
    }
    rows->list.count = kept;
}

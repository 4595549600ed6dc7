#include "count/process_rows.h"

#include "base/text.h"

/* An exited process is reported twice, because the collector drops a late reading in favour of the next. */
enum {
    REPORTS_AFTER_EXIT = 2
};

/*
 * If a row misses more than 1% of its CPU time, the user is told. If a process exits before its first report
 * and more than 10% is missing, its row is dropped.
 */
enum {
    LATE_NOTE_DIVISOR = 100,
    DROP_ROW_DIVISOR = 10
};

size_t process_rows_limit(size_t events)
{
    return MIN(READING_PROCESSES_MAX, READING_PROCESS_EVENTS_MAX / MAX(events, 1));
}

static void destroy_row(struct process_rows *rows, struct process_row *row)
{
    event_counts_deinit(&row->counts);
    free(row);
    ++*rows->free_rows;
}

void process_rows_deinit(struct process_rows *rows)
{
    VEC_EACH(row, &rows->list)
        destroy_row(rows, *row);
    VEC_FREE(&rows->list);
}

struct process_row *process_rows_add(struct process_rows *rows, const struct event_plan *plan,
                                     struct tracked_process *process)
{
    /* A process that has left the target can come back before the next reading. */
    VEC_EACH(row, &rows->list) {
        if ((*row)->pid == (uint32_t)process->pid && (*row)->start_ticks == process->start_ticks) {
            (*row)->exited = false;
            (*row)->reports_since_exit = 0;
            return *row;
        }
    }
    if (*rows->free_rows == 0) {
        rows->full = true;
        return NULL;
    }
    --*rows->free_rows;
    struct process_row *row = NEW(struct process_row);
    row->pid = (uint32_t)process->pid;
    row->start_ticks = process->start_ticks;
    TEXT_COPY(row->name, process_name(process));
    event_counts_init(&row->counts, plan);
    VEC_PUSH(&rows->list, row);
    return row;
}

void process_rows_report(struct process_rows *rows, const struct event_plan *plan,
                         struct target_reading *reading)
{
    size_t kept = 0;
    for (size_t i = 0; i < rows->list.count; i++) {
        struct process_row *row = rows->list.items[i];
        if (row->exited && !row->reported && row->counts.missed_ns > row->counts.cpu_ns / DROP_ROW_DIVISOR) {
            destroy_row(rows, row);
            continue;
        }
        row->reported = true;
        rows->late |= row->counts.missed_ns > row->counts.cpu_ns / LATE_NOTE_DIVISOR;
        struct process_reading *process = VEC_ADD(&reading->by_process);
        process->pid = row->pid;
        process->start_ticks = row->start_ticks;
        TEXT_COPY(process->name, row->name);
        event_counts_report(&row->counts, plan, &process->events);
        if (row->exited && ++row->reports_since_exit == REPORTS_AFTER_EXIT)
            destroy_row(rows, row);
        else
            rows->list.items[kept++] = row;
    }
    rows->list.count = kept;
}

#include "count/target/process_rows.h"

#include "base/clock.h"
#include "base/text.h"

/* An exited process is reported twice, because the collector drops a late reading in favour of the next. */
enum {
    REPORTS_AFTER_EXIT = 2
};

/* If a process exits before its first report and more than 10% of its time is missing, its row is dropped. */
enum {
    DROP_ROW_DIVISOR = 10
};

#define START_TICK_NS (10 * NS_PER_MS)

size_t process_rows_limit(size_t events)
{
    return MIN(READING_PROCESSES_MAX, READING_PROCESS_EVENTS_MAX / MAX(events, 1));
}

static void destroy_row(struct process_rows *rows, struct process_row *row)
{
    if (rows->release)
        rows->release(rows->context, row);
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

/* `start_ns` tells it from the others that have had its id. */
static struct process_row *add_row(struct process_rows *rows, const struct event_plan *plan, pid_t pid,
                                   pid_t tid, uint64_t start_ns)
{
    if (*rows->free_rows == 0) {
        rows->full = true;
        return NULL;
    }
    --*rows->free_rows;
    struct process_row *row = NEW(struct process_row);
    *row = (struct process_row){
        .pid = (uint32_t)pid, .tid = (uint32_t)tid, .start_ticks = start_ns / START_TICK_NS};
    event_counts_init(&row->counts, plan);
    VEC_PUSH(&rows->list, row);
    return row;
}

struct process_row *process_rows_add_thread(struct process_rows *rows, const struct event_plan *plan,
                                            pid_t pid, pid_t tid)
{
    return add_row(rows, plan, pid, tid, clock_monotonic_ns());
}

void process_row_update_name(struct process_row *row, struct tracked_process *process)
{
    /* Only the truncated comm of an exited process may be left, while the row has its full name. */
    if (!process->gone || strlen(process->comm) < PROCESS_COMM_LENGTH_MAX ||
        !text_after(row->name, process->comm))
        TEXT_COPY(row->name, process_name(process));
}

struct process_row *process_rows_find(const struct process_rows *rows, const struct tracked_process *process)
{
    VEC_EACH(row, &rows->list)
        if ((*row)->pid == (uint32_t)process->pid && (*row)->start_ticks == process->start_ns / START_TICK_NS)
            return *row;
    return NULL;
}

struct process_row *process_rows_add(struct process_rows *rows, const struct event_plan *plan,
                                     struct tracked_process *process)
{
    /* A process that has left the target can come back before the next reading. */
    struct process_row *row = process_rows_find(rows, process);
    if (row) {
        row->exited = false;
        row->reports_since_exit = 0;
        return row;
    }
    if ((row = add_row(rows, plan, process->pid, 0, process->start_ns)))
        TEXT_COPY(row->name, process_name(process));
    return row;
}

void process_rows_report(struct process_rows *rows, const struct event_plan *plan,
                         process_reading_vec *readings)
{
    size_t kept = 0;
    for (size_t i = 0; i < rows->list.count; i++) {
        struct process_row *row = rows->list.items[i];
        if (row->exited && (row->dropped || (!row->reported && row->counts.missed_ns >
                                                                   row->counts.cpu_ns / DROP_ROW_DIVISOR))) {
            destroy_row(rows, row);
            continue;
        }
        if (row->dropped) {
            rows->list.items[kept++] = row;
            continue;
        }
        row->reported = true;
        rows->late |= row->counts.missed_ns > 0;
        struct process_reading *process = VEC_ADD(readings);
        process->pid = row->pid;
        process->tid = row->tid;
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

/* The rows of --per-process, or those of --per-thread, for one target. */
#pragma once

#include "count/target/event_counts.h"
#include "tasks/process.h"

struct process_row {
    uint32_t pid, tid; /* `tid` is 0 in a process's row */
    uint64_t start_ticks;
    char name[PROCESS_NAME_SIZE];
    struct event_counts counts;
    bool exited;
    bool reported;
    bool dropped;                /* it could not be counted in full, so it is left out */
    unsigned reports_since_exit; /* readings that included it after its exit */
    void *method_state;
};

struct process_rows {
    VEC(struct process_row *) list;
    size_t *free_rows; /* how many more rows fit in a reading; shared by a watch's targets */
    bool full;         /* something got no row because of the limit */
    bool late;         /* some row missed a noticeable part of its CPU time */
    /* Frees a row's `method_state`. May be NULL. */
    void (*release)(void *context, struct process_row *row);
    void *context;
};

/* The maximum number of rows in a reading with this many events. */
size_t process_rows_limit(size_t events);

void process_rows_deinit(struct process_rows *rows);

/*
 * Return the row, or NULL at the limit. It stays valid until it is marked as exited and has been reported.
 */
struct process_row *process_rows_add(struct process_rows *rows, const struct event_plan *plan,
                                     struct tracked_process *process);
struct process_row *process_rows_add_thread(struct process_rows *rows, const struct event_plan *plan,
                                            pid_t pid, pid_t tid);

/* Returns NULL if the process has no row. */
struct process_row *process_rows_find(const struct process_rows *rows, const struct tracked_process *process);
void process_row_update_name(struct process_row *row, struct tracked_process *process);

void process_rows_report(struct process_rows *rows, const struct event_plan *plan,
                         process_reading_vec *readings);

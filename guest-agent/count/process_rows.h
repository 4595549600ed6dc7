/* The rows of --per-process for one target. */
#pragma once

#include "count/event_counts.h"
#include "select/process.h"

struct process_row {
    uint32_t pid;
    uint64_t start_ticks;
    char name[PROCESS_NAME_SIZE];
    struct event_counts counts;
    bool exited;
    bool reported;
    unsigned reports_since_exit; /* readings that included it after its exit */
};

struct process_rows {
    VEC(struct process_row *) list;
    size_t *free_rows; /* how many more rows fit in a reading; shared by a watch's targets */
    bool full;         /* some process got no row because of the limit */
    bool late;         /* some row missed a noticeable part of its process's CPU time */
};

/* The maximum number of rows in a reading with this many events. */
size_t process_rows_limit(size_t events);

void process_rows_deinit(struct process_rows *rows);

/*
 * Returns the process's row, or NULL at the limit. The row stays valid until the process has exited and has
 * been reported.
 */
struct process_row *process_rows_add(struct process_rows *rows, const struct event_plan *plan,
                                     struct tracked_process *process);
void process_rows_report(struct process_rows *rows, const struct event_plan *plan,
                         struct target_reading *reading);

/* The rows of --per-process for one target. */
#pragma once

#include "count/event_counts.h"
#include "select/process.h"

struct row {
    uint32_t pid;
    uint64_t start_ticks;
    char name[PROCESS_NAME_SIZE];
    struct tally tally;
    bool ended;
    bool reported;
    unsigned last_reports; /* since it ended */
};

struct rows {
    VEC(struct row *) list;
    size_t *room; /* how many more rows a reading can hold; shared by a watch's targets */
    bool full;    /* a process has gone without */
    bool late;    /* a row has lacked a noticeable part of its process */
};

/* How many rows one reading of that many events can hold. */
size_t rows_limit(size_t events);

void rows_deinit(struct rows *rows);

/* Returns the process's row, which is valid until it has ended and been reported; or NULL without room. */
struct row *rows_add(struct rows *rows, const struct plan *plan, struct process *process);
void rows_report(struct rows *rows, const struct plan *plan, struct target_reading *reading);

/*
 * Runs the BPF programs and reads their records. All watches use one instance, which exists only while there
 * is one.
 */
#pragma once

#include "count/bpf/counters.h"
#include "count/bpf/loader.h"
#include "count/bpf/threads.h"

struct accounting;

/* What one watch needs. */
struct accounting_needs {
    uint32_t overhead_ppm;
    bool command_lines;
};

/* Whether accounting_join needs no loader. */
bool accounting_exists(void);
/* Keeps the pointer `needs` until accounting_leave. */
struct accounting *accounting_join(uv_loop_t *loop, const struct accounting_needs *needs,
                                   struct loader *loader, struct error *error);
void accounting_leave(struct accounting *accounting, const struct accounting_needs *needs);

struct counters *accounting_counters(struct accounting *accounting);
/* The list `disk_users`, since the first collector came. */
const struct list *accounting_disk_users(const struct accounting *accounting);
struct threads *accounting_threads(struct accounting *accounting);

/* Brings every tally up to date. */
void accounting_collect(struct accounting *accounting);
/* Has that done shortly, for when threads have changed their targets without a record of their own. */
void accounting_collect_soon(struct accounting *accounting);

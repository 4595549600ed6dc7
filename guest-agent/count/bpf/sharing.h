/*
 * Shared counting: one set of counters on each CPU, which a BPF program reads when the CPU passes from one
 * set of targets to another. All watches use one instance, which exists only while there is one.
 */
#pragma once

#include <uv.h>

#include "count/bpf/ledger.h"
#include "count/bpf/loader.h"
#include "perf/event.h"
#include "tasks/tracker.h"

struct sharing;

/* What one watch needs. */
struct sharing_needs {
    uint32_t hardware_events, software_events;
    uint32_t budget; /* in parts of SHARED_BUDGET_UNIT; 0 to read hardware counters at every change */
    bool rows;
    bool command_lines;
};

/* Starts loading the program, so that `done` can join without a wait. Returns NULL if it is loaded already.
 */
struct loader *sharing_prepare(uv_loop_t *loop, const struct sharing_needs *needs,
                               void (*done)(void *context), void *context);
/*
 * Keeps the pointer `needs` until sharing_leave. `loader` is what sharing_prepare returned. On failure, the
 * error says why counters cannot be shared.
 */
struct sharing *sharing_join(uv_loop_t *loop, const struct sharing_needs *needs, struct loader *loader,
                             struct error *error);
void sharing_leave(struct sharing *sharing, const struct sharing_needs *needs);

/* See pool_take. Each of `words` becomes the index of that event's first word in a tally. */
int sharing_take_counters(struct sharing *sharing, const struct perf_encoding *const *encodings, size_t count,
                          size_t *words, struct error *error);
/* Whether that event is open already, so that taking it needs no further counter. */
bool sharing_has_counter(const struct sharing *sharing, const struct perf_encoding *encoding);
void sharing_release_counter(struct sharing *sharing, size_t word);

/* Its tracker, which hears of tasks from the BPF program, and its ledger. */
struct tracker *sharing_tracker(const struct sharing *sharing);
struct ledger *sharing_ledger(struct sharing *sharing);

void sharing_tally_init(struct sharing *sharing, struct tally *tally, const struct sharing_needs *needs,
                        bool is_row);
/* The tally must have been removed from every process and thread. */
void sharing_tally_deinit(struct sharing *sharing, struct tally *tally);
void sharing_tally_clear(const struct sharing *sharing, struct tally *tally);
/* Charges everything to the tally, idle time included. */
void sharing_count_machine(struct sharing *sharing, struct tally *tally);

/* Puts the ledger's changes into effect. */
void sharing_commit(struct sharing *sharing);
/* Brings every tally up to date. */
void sharing_collect(struct sharing *sharing);

struct sharing_state {
    size_t row_capacity;
    bool has_runtime, has_io_wait; /* whether SHARED_RAN_NS and SHARED_IO_NS are measured */
    uint64_t untimed_threads;      /* rises when a thread's waits cannot be timed, for want of room */
};

struct sharing_state sharing_state(const struct sharing *sharing);

/* What the BPF program has cost since the agent started: its run time, and its reads of hardware counters. */
struct sharing_cost {
    uint64_t ns, hardware_reads;
};

struct sharing_cost sharing_cost(void);

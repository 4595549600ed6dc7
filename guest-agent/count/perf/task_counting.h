/*
 * Counts a target's processes with per-task events. Each process is counted by exactly one attached_process:
 * its own, or the one whose counters it inherited. If it is unknown whether a child inherited, the
 * attached_process is closed, which removes its counters from all descendants, and each of its processes is
 * attached separately.
 */
#pragma once

#include "count/perf/attached_process.h"
#include "count/target/method.h"
#include "count/target/process_rows.h"

struct task_counting;

struct task_counting_options {
    const struct event_plan *plan;
    enum plan_part part;
    enum inherit_mode inherit;
    bool has_task_events; /* every new child is reported as soon as it is forked */
    /* The initial processes are few and no others will match, so their counters stay open. */
    bool keep_initial_open;
    bool enable_on_exec;        /* the initial processes are waiting to exec */
    struct event_counts *total; /* NULL to count only the per-process rows */
    struct process_rows *rows;  /* or NULL; requires INHERIT_THREADS */
};

struct task_counting *task_counting_create(const struct task_counting_options *options);
/* Discards counts that have not been collected. */
void task_counting_destroy(struct task_counting *tasks);

/*
 * These pass on a selection's callbacks. `since_ns` is when counting of the process should have started, or 0
 * for an initial process.
 */
void task_counting_join(struct task_counting *tasks, struct tracked_process *process,
                        const struct tracked_process *parent, uint64_t since_ns);
void task_counting_leave(struct task_counting *tasks, struct tracked_process *process);
void task_counting_detach(struct task_counting *tasks, struct tracked_process *process, bool certain);
void task_counting_overrun(struct task_counting *tasks);

/*
 * Attaches to queued processes until the deadline. Returns the time at which to call it again: 0 for
 * immediately, or COUNTING_IDLE if nothing is pending.
 */
uint64_t task_counting_work(struct task_counting *tasks, uint64_t deadline_ns);

/* Updates the total and the rows, and sets the total's `cause` if something is not being counted. Returns
 * false if that is for want of descriptors or kernel memory. */
bool task_counting_collect(struct task_counting *tasks);
/* EVENT_COUNTED, unless the target has processes and none of them could ever be counted. */
enum event_status task_counting_status(const struct task_counting *tasks);

/* Call it when a process has more or fewer threads. If their counters take too much kernel memory, it stops
 * counting them. */
void task_counting_grow(struct task_counting *tasks, const struct tracked_process *process);

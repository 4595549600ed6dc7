/* Counts one target: per CPU for a cgroup or the whole machine, and otherwise per task. */
#pragma once

#include "count/cpu_counting.h"
#include "count/task_counting.h"
#include "select/selection.h"

/* State that all targets of a watch share. */
struct counting_context {
    struct event_plan plan;
    struct selection *selection;
    bool per_process;
    size_t free_rows;
};

struct counted_target {
    struct counting_context *counting;
    size_t index; /* in the selection */
    /* At most one of these fills the total. */
    struct cpu_counting *by_cpu;
    struct task_counting *by_task;
    /* Inherited counts cannot be split by process, so the rows of such a target need separate counters. */
    struct task_counting *for_rows;
    struct process_rows rows;
    struct event_counts total;
    enum event_status status; /* the status of all its events if neither could be opened */

    bool starting;   /* processes that join now existed before the target did */
    bool new_cgroup; /* processes ran in the cgroup before its counters were opened */
    uint64_t started_ns, reported_cpu_ns;
    enum incomplete incomplete;
    uint64_t incomplete_count;
    uint64_t readings;
    long last_pid; /* The machine's newest pid at the last reading. Only used without task events. */
};

/* `target` must stay at the same address afterwards. */
void counted_target_init(struct counted_target *target, struct counting_context *counting, size_t index);
void counted_target_deinit(struct counted_target *target);

/* These pass on the selection's callbacks. */
void counted_target_join(struct counted_target *target, struct tracked_process *process,
                         const struct tracked_process *parent);
void counted_target_leave(struct counted_target *target, struct tracked_process *process);
void counted_target_detach(struct counted_target *target, struct tracked_process *process, bool certain);
void counted_target_replace(struct counted_target *target);
void counted_target_cpu_online(struct counted_target *target, int cpu);
void counted_target_overrun(struct counted_target *target);

/* See task_counting_work. */
uint64_t counted_target_work(struct counted_target *target, uint64_t deadline_ns);

/* Resets the counts and the start time, so that both cover the same span however long attaching took. */
void counted_target_start(struct counted_target *target);
/* Fills the empty `reading`. */
void counted_target_read(struct counted_target *target, struct target_reading *reading);

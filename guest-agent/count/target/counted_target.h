/* One target of a watch: its counts, its rows and its time, whichever method counts it. */
#pragma once

#include "count/target/method.h"
#include "count/target/shared_plan.h"
#include "count/times/target_times.h"
#include "tasks/selection.h"

/* State that all targets of a watch share. */
struct counting_context {
    struct event_plan plan;
    struct shared_plan shared; /* its `sharing` is NULL if the watch does not use shared counters */
    const struct counting_method_calls *method;
    struct selection *selection;
    struct watch_times times;
    bool per_process, per_thread;
    size_t row_limit, free_rows;
};

struct counted_target {
    struct counting_context *counting;
    size_t index; /* in the selection */
    void *method_state;

    struct event_counts total;
    struct process_rows rows, thread_rows;
    struct map threads;      /* tid to struct counted_thread */
    bool has_chosen_threads; /* it has had only some threads of a process */
    struct target_times times;

    bool starting;   /* processes that join now existed before the target did */
    bool is_started; /* counted_target_start has been called */
    uint64_t started_ns;
    enum incomplete incomplete;
    uint64_t incomplete_count;
    uint64_t readings;
};

static inline const struct selection_target *counted_target_info(const struct counted_target *target)
{
    return selection_target(target->counting->selection, target->index);
}

/* `target` must stay at the same address afterwards. */
void counted_target_init(struct counted_target *target, struct counting_context *counting, size_t index);
void counted_target_deinit(struct counted_target *target);

/* These pass on the selection's callbacks. */
void counted_target_join(struct counted_target *target, struct tracked_process *process,
                         const struct tracked_process *parent);
void counted_target_leave(struct counted_target *target, struct tracked_process *process);
void counted_target_detach(struct counted_target *target, struct tracked_process *process, bool certain);
void counted_target_thread(struct counted_target *target, struct tracked_process *process,
                           const struct task_event *event);
void counted_target_replace(struct counted_target *target);
void counted_target_cpu_online(struct counted_target *target, int cpu);
void counted_target_overrun(struct counted_target *target);

/* See task_counting_work. */
uint64_t counted_target_work(struct counted_target *target, uint64_t deadline_ns);

/* Resets the counts and the start time, so that both cover the same span however long attaching took. */
void counted_target_start(struct counted_target *target);
/* Fills the empty `reading`. */
void counted_target_read(struct counted_target *target, struct target_reading *reading);

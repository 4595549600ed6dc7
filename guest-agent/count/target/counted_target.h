/* One target of a watch: its counts, its rows and its time, whichever method counts it. */
#pragma once

#include "count/target/method.h"
#include "count/target/process_rows.h"
#include "count/times/target_times.h"
#include "tasks/selection.h"

/* State that all targets of a watch share. */
struct counting_context {
    struct event_plan plan;
    const struct counting_method_calls *method;
    void *method_state;
    bool shares_counters;
    struct error method_reason; /* why it does not */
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

void counted_target_change(struct counted_target *target, const struct target_change *change);
/* For a method that has found the target to have this thread without the rest of its process. */
void counted_target_note_thread(struct counted_target *target, pid_t pid, pid_t tid);

/* See struct counting_method_calls. */
uint64_t counted_target_work(struct counted_target *target, uint64_t deadline_ns);

/* Resets the counts and the start time, so that both cover the same span however long attaching took. */
void counted_target_start(struct counted_target *target);
/* Fills the empty `reading`. */
void counted_target_read(struct counted_target *target, struct target_reading *reading);

/* The two ways of counting a target, behind one interface: shared counters, and perf events of its own. */
#pragma once

#include "count/target/process_rows.h"
#include "count/times/split.h"

struct counted_target;

/* A thread that is counted by itself: for its row, or because the target has only some threads of its
 * process. */
struct counted_thread {
    pid_t pid, tid;
    bool in_total;           /* the rest of its process is not in the target */
    bool is_new;             /* it has started since the watch did */
    struct process_row *row; /* or NULL */
    void *method_state;
};

struct counting_method_calls {
    void *(*create)(struct counted_target *target);
    /* Called when the threads and rows have been removed. Processes may still be in the target. */
    void (*destroy)(void *state);

    /* A process that is in the target as a whole. `parent` is as in struct selection_listener. */
    void (*join)(void *state, struct tracked_process *process, const struct tracked_process *parent);
    void (*leave)(void *state, struct tracked_process *process);
    void (*add_thread)(void *state, struct counted_thread *thread);
    void (*remove_thread)(void *state, struct counted_thread *thread, bool from_event);

    /* Puts the calls above into effect, as task_counting_work does. */
    uint64_t (*work)(void *state, uint64_t deadline_ns);
    /* Updates the target's total and rows, and completes `times` from the total's CPU time. */
    void (*collect)(void *state, struct thread_times *times);
    /* Called once, after the first `collect`, when the total has been cleared. */
    void (*start)(void *state);
    /* Sets `method`, and `unsampled_ns`. Returns the status of all events that could be opened on the agent.
     */
    enum event_status (*describe)(void *state, struct target_reading *reading);

    /* These two may be NULL. */
    void (*detach)(void *state, struct tracked_process *process, bool certain);
    void (*threads_changed)(void *state, const struct tracked_process *process);

    void (*replace_cgroups)(void *state);
    void (*cpu_online)(void *state, int cpu);
    void (*overrun)(void *state);
};

extern const struct counting_method_calls shared_method, perf_method;

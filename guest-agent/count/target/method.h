/* The interface of the two ways of counting, count/bpf and count/perf. */
#pragma once

#include "count/times/split.h"
#include "tasks/process.h"

struct counted_target;

/* These are the callbacks of struct selection_listener. */
struct target_change {
    enum {
        TARGET_JOINED,
        TARGET_LEFT,
        TARGET_DETACHED,
        TARGET_THREAD_EVENT,
        TARGET_CGROUPS_REPLACED,
        TARGET_CPU_ONLINE,
        TARGET_EVENTS_LOST,
    } kind;
    struct tracked_process *process;
    const struct tracked_process *parent;
    const struct task_event *event;
    bool certain;
    int cpu;
};

/* What a method knows of a target besides its counts. It starts out with nothing measured. */
struct target_usage {
    enum counting_method method;
    enum event_status status; /* of all events that could be opened on the agent */
    /* Since the target was started. */
    struct thread_times times;
    uint64_t unsampled_ns;
    struct list holders; /* as for target_times_read; the caller frees them */
    /* For a target that has only some threads of a process, so that the selection cannot tell. */
    uint64_t processes, threads;
};

#define COUNTING_IDLE UINT64_MAX

struct counting_method_calls {
    /* These three are for the whole watch. The first two may be NULL. */
    void (*prepare_reading)(void *watch_state);
    const struct list *(*disk_users)(void *watch_state); /* cumulative, from any start */
    void (*close)(void *watch_state);

    void *(*create)(struct counted_target *target);
    void (*destroy)(void *state);
    void (*change)(void *state, const struct target_change *change);
    /*
     * Puts the changes into effect until the deadline. Returns when to call it again: 0 for at once, or
     * COUNTING_IDLE. It may be NULL.
     */
    uint64_t (*work)(void *state, uint64_t deadline_ns);
    /* Updates the target's total and rows. What it adds before the target has been started is dropped. */
    void (*collect)(void *state, struct target_usage *usage);
};

/*
 * The counters on all threads that one process had when we attached to it. Threads and children that it
 * creates later inherit them. Never open counters on those too: they would be counted twice.
 */
#pragma once

#include "count/perf/counter_set.h"
#include "tasks/process.h"

enum attach_state {
    ATTACH_IN_PROGRESS,
    ATTACH_DONE,
    ATTACH_EXITED, /* the process exited before attaching finished */
    ATTACH_DENIED,
    ATTACH_NO_RESOURCES,
    ATTACH_FAILED,
};

struct attached_process {
    pid_t pid;
    enum attach_state state;
    struct counter_scope scope;
    VEC(struct counter_set *) threads;

    int_vec listed; /* the threads to open, sorted */
    size_t next;    /* index into `listed` */
    unsigned attempts;
    /* CLOCK_MONOTONIC times: the start of the first attempt, and the start and end of the last one. */
    uint64_t first_attempt_ns, attempt_start_ns, opened_ns;
    bool asleep;            /* the main thread was sleeping, so it was not in the middle of a fork */
    bool partial;           /* descriptors ran out before every thread had counters */
    int_vec racing_threads; /* threads created during the attach, which may not have inherited */

    /* Owned by task_counting. */
    size_t process_count;
    bool keep_open;         /* keep it until the watch ends, for descendants that were never seen */
    bool dirty;             /* a process has joined or left since the last reading */
    uint64_t cpu_before_ns; /* the process's CPU clock before the last successful reading */
    unsigned failures;      /* consecutive failed readings */
    unsigned busy_readings; /* consecutive readings in which it had run */
};

struct attached_process *attached_process_create(pid_t pid, enum plan_part part, enum inherit_mode inherit,
                                                 bool enable_on_exec);
void attached_process_destroy(struct attached_process *attached);

/* Opens counters on threads until all have them, attaching fails, or the deadline passes. */
void attached_process_attach(struct attached_process *attached, const struct event_plan *plan,
                             struct tracked_process *process, uint64_t deadline_ns);

enum inheritance {
    INHERITED,
    NOT_INHERITED,
    MAYBE_INHERITED,
};

/* Whether a child of the attached process inherited its counters. */
enum inheritance attached_process_inheritance(const struct attached_process *attached,
                                              const struct tracked_process *child);

/* Calls counter_set_collect for each thread. */
bool attached_process_collect(struct attached_process *attached, const struct event_plan *plan,
                              struct event_counts *counts);
/* Whether any of the racing threads has been alive since the last call. */
bool attached_process_has_racing_threads(struct attached_process *attached);

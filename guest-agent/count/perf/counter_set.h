/* The perf events of an event plan, opened on one thread or on one CPU. */
#pragma once

#include "count/target/event_counts.h"

enum inherit_mode {
    INHERIT_NONE,     /* for per-CPU events */
    INHERIT_THREADS,  /* threads that the task creates from now on */
    INHERIT_CHILDREN, /* new threads and child processes */
};

struct counter_scope {
    pid_t task; /* a thread id; for a per-CPU event, -1 or a cgroup's descriptor */
    int cpu;    /* or -1 */
    bool cgroup;
    enum plan_part part;
    enum inherit_mode inherit;
    bool enable_on_exec; /* start counting at the task's next exec instead of now */
};

struct counter_set;

/*
 * On failure, returns NULL with errno set: EMFILE at the plan's descriptor limit, EAGAIN if the thread forked
 * or exited while its counters were being opened.
 */
struct counter_set *counter_set_open(const struct event_plan *plan, const struct counter_scope *scope);
void counter_set_close(struct counter_set *counters);

/*
 * Adds the counts since the last call to `counts`. An event of its part that has no counter becomes "not
 * counted". Returns false if a group could not be read; a later call that succeeds includes its counts.
 */
bool counter_set_collect(struct counter_set *counters, const struct event_plan *plan,
                         struct event_counts *counts);

/* All of a plan's events, open on one thread or on one CPU. */
#pragma once

#include "count/event_counts.h"

enum reach {
    REACH_NOTHING,  /* for a CPU */
    REACH_THREADS,  /* the threads that it makes from now on */
    REACH_CHILDREN, /* those, and the processes that it starts */
};

struct placement {
    pid_t task; /* a thread; or with a CPU, -1, or a cgroup's descriptor */
    int cpu;    /* or -1 */
    bool cgroup;
    enum reach reach;
    bool from_exec; /* count from the task's next exec, not from now */
};

struct counters;

/* Returns NULL with errno set: EMFILE at the plan's limit, EAGAIN if the thread forked or ended meanwhile. */
struct counters *counters_open(const struct plan *plan, const struct placement *placement);
void counters_close(struct counters *counters);

/*
 * Adds what they have counted since the last call. An event that has no counter here becomes "not counted".
 * Returns false if a group could not be read: its counts come with a later call, if any.
 */
bool counters_collect(struct counters *counters, const struct plan *plan, struct tally *tally);

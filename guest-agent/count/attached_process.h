/*
 * Counters on every thread that one process had at one moment. What it makes later inherits them, and must
 * never be opened again: that would count it twice.
 */
#pragma once

#include "count/counter_set.h"
#include "select/process.h"

enum root_state {
    ROOT_ATTACHING,
    ROOT_OPEN,
    ROOT_GONE, /* the process ended first */
    ROOT_DENIED,
    ROOT_NO_ROOM,
    ROOT_FAILED,
};

struct root {
    pid_t pid;
    enum root_state state;
    struct placement placement;
    VEC(struct counters *) threads;

    int_vec listed; /* the threads to open, sorted */
    size_t next;    /* in `listed` */
    unsigned attempts;
    /* By CLOCK_MONOTONIC: the start of the first attempt, and both ends of the one that was kept. */
    uint64_t tried_ns, began_ns, opened_ns;
    bool asleep;      /* the main thread was, and so was not in a fork */
    bool partial;     /* descriptors ran out before every thread had counters */
    int_vec suspects; /* threads that were made meanwhile, and may not have inherited */

    /* For its family. */
    size_t members;
    bool kept;              /* open to the end of the watch, for descendants that nobody has seen */
    bool stirred;           /* a member has come or gone since the last reading */
    uint64_t cpu_before_ns; /* the process's CPU clock before the last reading that worked */
    unsigned failures;      /* readings in a row that did not */
    unsigned busy_readings; /* in a row, in which it had run */
};

struct root *root_create(pid_t pid, enum reach reach, bool from_exec);
void root_destroy(struct root *root);

/* Opens threads until all have counters, or it cannot be done, or the deadline has passed. */
void root_attach(struct root *root, const struct plan *plan, struct process *process, uint64_t deadline_ns);

enum inheritance {
    INHERITED,
    NOT_INHERITED,
    PERHAPS_INHERITED,
};

/* Whether a child of the root's own process got its counters. */
enum inheritance root_inheritance(const struct root *root, const struct process *child);

/* As counters_collect. */
bool root_collect(struct root *root, const struct plan *plan, struct tally *tally);
/* Whether one of the suspects has been alive since the last call. */
bool root_has_suspects(struct root *root);

/* The guest's threads, sockets and pipes at one moment, and what each sleeping thread's system call says. */
#pragma once

#include "base/vec.h"
#include "waits/layout.h"

enum activity {
    ACTIVITY_RUNNING, /* or waiting for a CPU */
    ACTIVITY_DISK,
    ACTIVITY_BLOCKED,
    ACTIVITY_TIMER,      /* only a timer can end it */
    ACTIVITY_TIMED_WAIT, /* a timer or another thread can */
    ACTIVITY_MUTEX,
    ACTIVITY_PARKED, /* only another thread can: a condition variable, a semaphore or a file lock */
    ACTIVITY_EPOLL,
    ACTIVITY_READING,
    ACTIVITY_IDLE, /* for a connection, a signal, a child or anything else */
};

struct listed_thread {
    const struct wait_thread *seen;
    enum activity activity;
    bool has_timeout;
    bool may_be_condition; /* by its value it is a mutex, but a condition variable can have that too */
    uint64_t futex;
    uint32_t owner;    /* of its mutex, in their pid namespace; or 0 */
    uint64_t phase_ns; /* for how long it has been asleep, or has gone without sleeping */
};

struct listing {
    VEC(struct listed_thread) threads;
    const struct wait_channel *channels;
    size_t channel_count;
    uint64_t tick_ns;
};

struct system_call {
    long number;
    uint64_t arguments[6];
};

/* Sets all but `owner` and `phase_ns`. */
struct listed_thread listed_thread_of(const struct wait_thread *seen, const struct system_call *call);

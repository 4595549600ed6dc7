/* The names of threads, updated from perf records so that they are still known after a thread has exited. */
#pragma once

#include "base/map.h"
#include "perf/record.h"
#include "profile/aggregate/batch.h"

/* A zeroed struct knows no names. */
struct thread_names {
    size_t limit_divisor;
    struct map by_tid;
    int_vec exited, expiring;
};

/* Forgets all names. Each is then read from /proc when it is next needed. */
void thread_names_deinit(struct thread_names *names);

/* Applies a fork, comm or exit record. Other records are ignored. */
void thread_names_apply(struct thread_names *names, const struct perf_record *record);
/* Removes the threads that exited before the previous sweep. */
void thread_names_sweep(struct thread_names *names);

/* NULL if the thread has exited and its name was never seen. */
const char *thread_names_get(struct thread_names *names, pid_t pid, pid_t tid);

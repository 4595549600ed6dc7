/* The kernel's notices of forks, execs, renamings and exits, from every CPU, in the order of their times. */
#pragma once

#include <uv.h>

#include "base/vec.h"

enum notice_kind {
    NOTICE_FORK,
    NOTICE_EXEC,
    NOTICE_RENAME,
    NOTICE_EXIT,
    NOTICE_LOST, /* others did not fit in a ring */
};

struct notice {
    enum notice_kind kind;
    uint64_t time_ns; /* CLOCK_MONOTONIC */
    pid_t pid, tid;
    pid_t maker_pid, maker_tid; /* of a fork */
    char comm[16];              /* of an exec or a renaming */
};

struct sideband;

/*
 * Of every task if `task` is -1, and else of that one and what it starts, which needs fewer rights. `wake` is
 * called when notices may be waiting. Returns NULL where that is not allowed.
 */
struct sideband *sideband_create(uv_loop_t *loop, const int_vec *cpus, pid_t task,
                                 void (*wake)(void *context), void *context);
void sideband_destroy(struct sideband *sideband);

/* Starts on a CPU that has come online. */
void sideband_reopen(struct sideband *sideband, int cpu);

/* Hands all notices up to now to `handle`, with the context. */
void sideband_take(struct sideband *sideband, void (*handle)(void *context, const struct notice *notice));

/*
 * One running profile. The loop empties the rings ten times a second; a thread of libuv's pool names and adds
 * up each batch, and owns the aggregate while it does.
 */
#pragma once

#include <uv.h>

#include "model/profile.h"

struct profiler;

/* Both come from the loop, never from inside a call to the profiler, and may destroy it. */
struct profiler_hooks {
    void *context;
    /* Either it samples as `setup` says, or `setup` is NULL and `failure` says why. */
    void (*started)(void *context, const struct profile_setup *setup, const struct error *failure);
    /* The answer to profiler_fetch. After the `last`, there is nothing more to fetch. */
    void (*page)(void *context, const struct profile_page *page, bool last);
};

struct profiler *profiler_create(uv_loop_t *loop, const struct watch *watch, uint32_t frequency,
                                 const struct profiler_hooks *hooks, struct error *error);
/* Sampling ends now, and no hook is called again. The memory goes once the work in hand is over. */
void profiler_destroy(struct profiler *profiler);

/* After `started`, and one at a time. */
void profiler_fetch(struct profiler *profiler, bool stop);

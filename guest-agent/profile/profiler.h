/*
 * One running profile. The event loop drains the ring buffers ten times a second, and when one is half full.
 * A thread of libuv's pool unwinds, symbolizes and adds up each batch, and owns the aggregate while it does.
 */
#pragma once

#include <uv.h>

#include "model/profile.h"

struct profiler;

/* Both are called from the event loop, never from inside a profiler function. They may destroy it. */
struct profiler_hooks {
    void *context;
    /* Sampling has started as `setup` describes, or `setup` is NULL and `failure` says why it has not. */
    void (*started)(void *context, const struct profile_setup *setup, const struct error *failure);
    /* The result of profiler_fetch. After a page with `last`, there is nothing more to fetch. */
    void (*page)(void *context, const struct profile_page *page, bool last);
};

struct profiler *profiler_create(uv_loop_t *loop, const struct watch *watch,
                                 const struct profile_options *options, const struct profiler_hooks *hooks,
                                 struct error *error);
/* Stops sampling now; no hook is called again. The memory is freed when the running work has finished. */
void profiler_destroy(struct profiler *profiler);

/* Call it only after `started`, and not again before `page` has been called. */
void profiler_fetch(struct profiler *profiler, bool stop);

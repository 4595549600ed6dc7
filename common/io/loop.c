#include "io/loop.h"

#include <assert.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"

uv_timer_t *loop_timer_create(uv_loop_t *loop, void *data)
{
    uv_timer_t *timer = NEW(uv_timer_t);
    uv_timer_init(loop, timer);
    timer->data = data;
    return timer;
}

uv_idle_t *loop_idle_create(uv_loop_t *loop, void *data)
{
    uv_idle_t *idle = NEW(uv_idle_t);
    uv_idle_init(loop, idle);
    idle->data = data;
    return idle;
}

uv_signal_t *loop_signal_create(uv_loop_t *loop, int signal, uv_signal_cb callback, void *data)
{
    uv_signal_t *handle = NEW(uv_signal_t);
    uv_signal_init(loop, handle);
    handle->data = data;
    uv_signal_start(handle, callback, signal);
    return handle;
}

uv_poll_t *loop_poll_create(uv_loop_t *loop, int fd, int events, uv_poll_cb callback, void *data)
{
    uv_poll_t *poll = NEW(uv_poll_t);
    if (uv_poll_init(loop, poll, fd) < 0) {
        free(poll);
        return NULL;
    }
    poll->data = data;
    uv_poll_start(poll, events, callback);
    return poll;
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

void loop_handle_destroy(void *handle)
{
    if (handle)
        uv_close(handle, free_handle);
}

void loop_timer_start_at(uv_timer_t *timer, uv_timer_cb callback, uint64_t deadline_ns)
{
    /* The loop's time is CLOCK_MONOTONIC in whole milliseconds, and never ahead of it. */
    uint64_t deadline_ms = (deadline_ns + NS_PER_MS - 1) / NS_PER_MS;
    uv_update_time(timer->loop);
    uint64_t now_ms = uv_now(timer->loop);
    uv_timer_start(timer, callback, deadline_ms > now_ms ? deadline_ms - now_ms : 0, 0);
}

void loop_timer_start_within(uv_timer_t *timer, uv_timer_cb callback, uint64_t ms)
{
    if (!uv_is_active((uv_handle_t *)timer) || uv_timer_get_due_in(timer) > ms)
        uv_timer_start(timer, callback, ms, 0);
}

void loop_finish(uv_loop_t *loop)
{
    /* The first run may only take note of an earlier uv_stop. */
    uv_run(loop, UV_RUN_NOWAIT);
    uv_run(loop, UV_RUN_DEFAULT);
    int result = uv_loop_close(loop);
    assert(result == 0);
    (void)result;
}

/* libuv handles on the heap, so that their owner can go at once while they wait for their close callback. */
#pragma once

#include <uv.h>

#include "base/macros.h"

/* Each has `data` as its handle's data. */
uv_timer_t *loop_timer_create(uv_loop_t *loop, void *data);
uv_idle_t *loop_idle_create(uv_loop_t *loop, void *data);
uv_signal_t *loop_signal_create(uv_loop_t *loop, int signal, uv_signal_cb callback, void *data);
/* The descriptor stays the caller's, who may close it right after loop_handle_destroy. NULL if it cannot be
 * polled. */
uv_poll_t *loop_poll_create(uv_loop_t *loop, int fd, int events, uv_poll_cb callback, void *data);
/* Closes and later frees any of these; NULL is let be. */
void loop_handle_destroy(void *handle);

/* Starts a timer that fires once, no earlier than a time of CLOCK_MONOTONIC. */
void loop_timer_start_at(uv_timer_t *timer, uv_timer_cb callback, uint64_t deadline_ns);

/* Starts a timer that fires once, unless it is to fire sooner already. */
void loop_timer_start_within(uv_timer_t *timer, uv_timer_cb callback, uint64_t ms);

/* Lets closing handles and work finish, then closes the loop. A handle that is still open is a bug. */
void loop_finish(uv_loop_t *loop);

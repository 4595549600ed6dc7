/* libuv handles on the heap, so that their owner can go at once and leave the closing to the loop. */
#pragma once

#include <uv.h>

uv_timer_t *handle_create_timer(uv_loop_t *loop, void *data);
uv_idle_t *handle_create_idle(uv_loop_t *loop, void *data);
/* Starts to wait for input. The descriptor stays the caller's, to close after handle_destroy. May be NULL. */
uv_poll_t *handle_create_poll(uv_loop_t *loop, int fd, uv_poll_cb readable, void *data);
/* Takes NULL. No callback follows. */
void handle_destroy(void *handle);

/* Starts the timer, unless it is to fire sooner already. */
void handle_fire_within(uv_timer_t *timer, uv_timer_cb fire, uint64_t ms);

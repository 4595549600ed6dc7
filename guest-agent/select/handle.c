#include "select/handle.h"

#include <stdlib.h>

#include "base/memory.h"

uv_timer_t *handle_create_timer(uv_loop_t *loop, void *data)
{
    uv_timer_t *timer = NEW(uv_timer_t);
    uv_timer_init(loop, timer);
    timer->data = data;
    return timer;
}

uv_idle_t *handle_create_idle(uv_loop_t *loop, void *data)
{
    uv_idle_t *idle = NEW(uv_idle_t);
    uv_idle_init(loop, idle);
    idle->data = data;
    return idle;
}

uv_poll_t *handle_create_poll(uv_loop_t *loop, int fd, uv_poll_cb readable, void *data)
{
    uv_poll_t *poll = NEW(uv_poll_t);
    if (uv_poll_init(loop, poll, fd) < 0) {
        free(poll);
        return NULL;
    }
    poll->data = data;
    uv_poll_start(poll, UV_READABLE, readable);
    return poll;
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

void handle_destroy(void *handle)
{
    if (handle)
        uv_close(handle, free_handle);
}

void handle_fire_within(uv_timer_t *timer, uv_timer_cb fire, uint64_t ms)
{
    if (!uv_is_active((uv_handle_t *)timer) || uv_timer_get_due_in(timer) > ms)
        uv_timer_start(timer, fire, ms, 0);
}

/* Serves /metrics over HTTP, on the caller's loop. No client can make it wait. */
#pragma once

#include <uv.h>

#include "views/prometheus/health.h"

enum {
    HTTP_CONNECTIONS_MAX = 128,
    HTTP_IDLE_SECONDS_MAX = 10,
};

struct http;

/* Takes the listening socket, also if it fails. The other pointers are borrowed. */
struct http *http_create(uv_loop_t *loop, int listener, const struct metrics *metrics,
                         const struct health *health, struct error *error);
/* Drops every client. Its handles close when the loop next runs. */
void http_destroy(struct http *http);

/* Serves /metrics over HTTP, in a thread of its own. */
#pragma once

#include <pthread.h>

#include "base/error.h"
#include "views/prometheus/health.h"
#include "views/prometheus/metrics.h"

enum {
    HTTP_CONNECTIONS_MAX = 128,
    HTTP_IDLE_SECONDS_MAX = 10,
};

/* The pointers are borrowed. */
struct http_options {
    const struct metrics *metrics;
    const struct health *health;
    /* Over those two. The thread holds it while it makes one block of a page, and never while it waits. */
    pthread_mutex_t *lock;
    /* Called in the thread for each request, unless it is NULL. Its error is the text of the refusal. */
    int (*admit)(void *context, int client, struct error *error);
    void *context;
};

struct http;

/* Takes the listening socket, also if it fails. */
struct http *http_create(int listener, const struct http_options *options, struct error *error);

/* Drops every client. */
void http_destroy(struct http *http);

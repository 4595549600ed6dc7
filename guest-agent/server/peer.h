/* One collector's connection: the hello, then calls, which go to the services. */
#pragma once

#include "server/service.h"
#include "wire/envelope_codec.h"

/* A running service, and what it shares between collectors. */
struct service_instance {
    const struct service *service;
    void *shared;
};

/* State that the server shares with its peers. */
struct peer_context {
    uv_loop_t *loop;
    VEC(struct service_instance) services;
    struct hello hello;
    bool no_idle_timeout; /* the collector is our parent process, and the socket closes when it exits */
    void *context;
    /* The connection has ended: destroy the peer. `fault` is NULL if the collector simply disconnected. */
    void (*ended)(void *context, struct peer *peer, const struct error *fault);
};

/* Takes ownership of the descriptor, even on failure. */
struct peer *peer_create(struct peer_context *shared, int fd, struct error *error);
void peer_destroy(struct peer *peer);

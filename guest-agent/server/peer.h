/* One collector's connection: the hello, then calls, which go to the services. */
#pragma once

#include "server/service.h"
#include "wire/envelope_codec.h"

/* A running service, and what it shares between collectors. */
struct service_instance {
    const struct service *service;
    void *shared;
};

/* What the server lends to its peers. */
struct peer_host {
    uv_loop_t *loop;
    VEC(struct service_instance) services;
    struct hello hello;
    bool patient; /* silence is no fault: the collector is the parent, whose end closes the socket */
    void *context;
    /* The connection is over: destroy the peer. `fault` is NULL if the collector just went. */
    void (*ended)(void *context, struct peer *peer, const struct error *fault);
};

/* Takes the descriptor, also when it fails. */
struct peer *peer_create(struct peer_host *host, int fd, struct error *error);
void peer_destroy(struct peer *peer);

/* What the agent can do for a collector. A service is a set of methods; the hello lists them all. */
#pragma once

#include <uv.h>

#include "base/error.h"
#include "wire/wire.h"

/* One collector's connection. */
struct peer;

/* A call that waits for its answer. It is answered at most once, now or later, and not after `peer_close`. */
struct call {
    struct peer *peer;
    uint64_t id;
};

/* `body` may be NULL for an empty one. It holds at most WIRE_BODY_MAX bytes. */
void call_reply(struct call call, const byte_vec *body);
void call_decline(struct call call, const char *why);
/* For a request that does not decode: ends this collector's connection when the loop next runs. */
void call_reject(struct call call, const struct error *error);

struct method {
    const char *name;
    /* `state` is what `peer_open` gave for this collector. The request is valid until it returns. */
    void (*handle)(void *state, struct call call, struct wire_bytes request);
};

struct service {
    const struct method *methods; /* a NULL name ends them */
    /*
     * What all collectors share. Both may be NULL. `create` must start no timer and open no counter: an
     * unwatched guest pays nothing. Handles that `destroy` closes are let finish.
     */
    void *(*create)(uv_loop_t *loop);
    void (*destroy)(void *shared);
    /* At a collector's first call of this service, and when that collector goes. */
    void *(*peer_open)(void *shared, struct peer *peer);
    void (*peer_close)(void *state);
};

/* The state that another service has for this collector, or NULL if it has none. */
void *peer_service_state(const struct peer *peer, const struct service *service);
uv_loop_t *peer_loop(const struct peer *peer);

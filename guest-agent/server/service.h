/* What the agent can do for a collector. A service is a set of methods; the hello lists them all. */
#pragma once

#include <uv.h>

#include "base/error.h"
#include "wire/wire.h"

/* One collector's connection. */
struct peer;

/* A pending call. It is answered at most once, immediately or later, and never after `peer_close`. */
struct call {
    struct peer *peer;
    uint64_t id;
};

/* `body` may be NULL for an empty one. It holds at most WIRE_BODY_MAX bytes. */
void call_reply(struct call call, const byte_vec *body);
void call_decline(struct call call, const char *why);
/* For a malformed request: closes this collector's connection in the next iteration of the loop. */
void call_reject(struct call call, const struct error *error);

struct method {
    const char *name;
    /* `state` is what `peer_open` returned for this collector. `request` is valid only during the call. */
    void (*handle)(void *state, struct call call, struct wire_bytes request);
};

struct service {
    const struct method *methods; /* terminated by a NULL name */
    /*
     * Create and destroy the state that all collectors share. Both may be NULL. `create` must not start a
     * timer or open a counter, so that an unwatched guest has no overhead. The loop keeps running until the
     * handles that `destroy` closes have finished closing.
     */
    void *(*create)(uv_loop_t *loop);
    void (*destroy)(void *shared);
    /* Both or neither: called at a collector's first call to this service, and when it disconnects. */
    void *(*peer_open)(void *shared, struct peer *peer);
    void (*peer_close)(void *state);
};

/* The state that another service has for this collector, or NULL if it has none. */
void *peer_service_state(const struct peer *peer, const struct service *service);
uv_loop_t *peer_loop(const struct peer *peer);

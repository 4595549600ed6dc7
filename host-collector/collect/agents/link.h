/*
 * The collector's connection to one agent: dialling, the hello, calls, heartbeats, and dialling again after
 * a loss. An agent may only answer calls, once each; anything else costs it the connection.
 */
#pragma once

#include <uv.h>

#include "base/error.h"
#include "model/status.h"
#include "wire/wire.h"

struct link;

struct link_hooks {
    void *context;
    /* Starts making a socket. It must be answered with link_dialled, at once or later. */
    void (*dial)(void *context);
    /* After the first attempt, and at each change of status. It must not destroy the link. */
    void (*changed)(void *context);
    /*
     * May be NULL. After each hello, to look at the agent before anybody else does: calls can be made, but
     * the link is not connected until link_admit, and link_fail turns the agent away.
     */
    void (*verify)(void *context);
};

/* Dials when the loop next runs. With `redial` it tries again after a failure, ever less often. */
struct link *link_create(uv_loop_t *loop, const struct link_hooks *hooks, bool redial);
/* Calls that wait fail first. Not from inside a callback of this link. NULL is let be. */
void link_destroy(struct link *link);

/*
 * Takes a non-blocking socket that is connected or connecting; or -1, with `failure`. `hybrid_port` is the
 * guest's port if the socket leads to a VMM's hybrid vsock, and otherwise 0.
 */
void link_dialled(struct link *link, int fd, uint32_t hybrid_port, const struct error *failure);
/* Ends the wait between two attempts, if the link is in one, and starts the waits afresh. */
void link_dial_now(struct link *link);
void link_admit(struct link *link);
/* Lets the agent be silent for this long, if that is longer than usual. It ends with the connection. */
void link_allow_silence(struct link *link, uint64_t ms);

enum agent_status link_status(const struct link *link);
/* Why it is not connected, as clean text. */
const char *link_detail(const struct link *link);
/* Whether an agent has said hello on the present connection. It may not have been admitted yet. */
bool link_is_greeted(const struct link *link);
/* Names the boot of the guest whose agent is connected; else it is empty. */
const char *link_boot(const struct link *link);
/* Whether the connected agent has this method. */
bool link_offers(const struct link *link, const char *method);

/*
 * The end of a call; it comes exactly once, and never from inside link_call. Either `body` is the agent's
 * answer, untrusted and valid during the callback, or it is NULL and `failure` says why. The failure's code
 * is 0 if the agent declined, and ENOTCONN if the connection ended first.
 */
typedef void link_reply_fn(void *context, const struct wire_bytes *body, const struct error *failure);

/*
 * Sends a call; `request` may be NULL for an empty body. Returns -1, with no callback, if the link is not
 * connected or too many calls wait. A call has no deadline of its own while the agent answers heartbeats.
 */
int link_call(struct link *link, const char *method, const byte_vec *request, link_reply_fn *reply,
              void *context);
/* Drops the callbacks of the waiting calls that have this context. */
void link_forget(struct link *link, const void *context);

/* Ends the connection for a fault that the caller found, such as an answer that does not decode. */
void link_fail(struct link *link, enum agent_status status, const char *detail);

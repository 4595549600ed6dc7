/* Envelopes over a connected socket of any family, with bounded buffers in both directions. */
#pragma once

#include <uv.h>

#include "wire/envelope_codec.h"

/* A peer that leaves this much unread loses its connection. */
enum {
    STREAM_QUEUE_MAX = 4 * WIRE_FRAME_MAX
};

struct stream;

struct stream_hooks {
    void *context;
    /* The envelope is valid until it returns. It may destroy the stream. */
    void (*received)(void *context, const struct envelope *envelope);
    /*
     * The connection is over, and nothing follows; destroy the stream. `faulty` says that the peer broke the
     * protocol rather than went away. It never comes from inside stream_send.
     */
    void (*ended)(void *context, const struct error *why, bool faulty);
};

/* Takes the descriptor, also when it fails. */
struct stream *stream_create(uv_loop_t *loop, int fd, const struct stream_hooks *hooks, struct error *error);
/* Closes the socket at once; no hook is called after it. NULL is let be. */
void stream_destroy(struct stream *stream);

void stream_send(struct stream *stream, const struct envelope *envelope);
/* Stops reading and sending, and calls `ended` with this fault when the loop next runs. */
void stream_abort(struct stream *stream, const struct error *why);

/* Waiting for a socket to connect, and the handshake of a VMM's hybrid vsock socket. */
#pragma once

#include <uv.h>

#include "base/error.h"

struct connect;

/* Gets the connected socket, or -1 and why. The attempt is already destroyed. */
typedef void connect_done_fn(void *context, int fd, const struct error *failure);

/* Takes the descriptor, also when it fails. `hybrid_port` is 0 where there is no handshake. */
struct connect *connect_start(uv_loop_t *loop, int fd, uint32_t hybrid_port, connect_done_fn *done,
                              void *context, struct error *error);
/* NULL is let be. */
void connect_cancel(struct connect *attempt);

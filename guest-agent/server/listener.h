/* The agent's listening socket. */
#pragma once

#include "io/address.h"

/* Returns a non-blocking socket. A stale Unix socket file, which no process listens on, is replaced. */
int listener_open(const struct address *address, struct error *error);
/* Closes it, and removes a Unix socket's file. */
void listener_close(int fd, const struct address *address);

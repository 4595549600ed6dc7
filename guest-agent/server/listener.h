/* The agent's listening socket. */
#pragma once

#include "io/address.h"

/* Returns a non-blocking socket. A Unix socket's file that no process listens on any more is replaced. */
int listener_open(const struct address *address, struct error *error);
/* Closes it, and removes a Unix socket's file. */
void listener_close(int fd, const struct address *address);

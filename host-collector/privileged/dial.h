/* Connections to agents, as non-blocking sockets that are connected or connecting. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* All zeroes to start. */
struct dialler {
    uint32_t ports_tried; /* the search for a free source port goes on where it stopped */
};

/* Connects to the socket that process `pid` means by `path`, if that process is the one that listens on it.
 */
int dial_hybrid(pid_t pid, const char *path, struct error *error);

/* The agent's main loop: accepts collectors and passes their calls to the services. */
#pragma once

#include "io/address.h"
#include "server/service.h"

enum {
    SERVER_COLLECTORS_MAX = 32
};

struct server_options {
    struct address address;
    int fd; /* an inherited socket to use instead of the address, or -1 */
    bool any_host_port;
    uint64_t capabilities;                 /* the capabilities to keep once it listens */
    const struct service *const *services; /* NULL-terminated */
};

/* Serves until SIGINT or SIGTERM, or until an inherited connection closes. */
int server_run(const struct server_options *options, struct error *error);

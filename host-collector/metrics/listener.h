/* The TCP socket that /metrics is served on. */
#pragma once

#include "base/error.h"

#define LISTENER_DEFAULT "127.0.0.1:9817"

enum {
    LISTENER_TEXT_SIZE = 288
};

struct listener_address {
    char host[256]; /* empty for every interface */
    char port[8];   /* "0" for any that is free */
};

/* HOST:PORT, [IPV6]:PORT or :PORT. */
int listener_parse(const char *text, struct listener_address *address, struct error *error);
/* Returns a non-blocking socket that listens, and gives the address that it got as HOST:PORT. */
int listener_open(const struct listener_address *address, char bound[LISTENER_TEXT_SIZE],
                  struct error *error);

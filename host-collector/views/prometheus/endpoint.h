/* The TCP socket that /metrics is served on. */
#pragma once

#include "base/error.h"

#define ENDPOINT_DEFAULT "127.0.0.1:9817"

enum {
    ENDPOINT_TEXT_SIZE = 288
};

struct endpoint {
    char host[256]; /* empty for every interface */
    char port[8];   /* "0" for any that is free */
};

/* HOST:PORT, [IPV6]:PORT or :PORT. */
int endpoint_parse(const char *text, struct endpoint *address, struct error *error);

/* Whether a socket is bound to an address that only this host can reach. */
bool endpoint_is_loopback(int listener);

/* Returns a non-blocking socket that listens, and gives the address that it got as HOST:PORT. */
int endpoint_listen(const struct endpoint *address, char bound[ENDPOINT_TEXT_SIZE], struct error *error);

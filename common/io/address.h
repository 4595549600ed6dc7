/* Where an agent listens, or is dialled. */
#pragma once

#include "base/error.h"

enum {
    ADDRESS_DEFAULT_PORT = 817,
    ADDRESS_PATH_SIZE = 108, /* the kernel's limit for a Unix socket */
    ADDRESS_TEXT_SIZE = 144,
    ADDRESS_FIRST_GUEST_CID = 3,
    ADDRESS_PRIVILEGED_PORTS = 1024,
};

enum address_kind {
    ADDRESS_VSOCK,
    ADDRESS_HYBRID,
    ADDRESS_UNIX,
};

struct address {
    enum address_kind kind;
    uint32_t cid, port;
    char path[ADDRESS_PATH_SIZE];
};

/* vsock:CID[:PORT], hybrid:PATH[:PORT] or unix:PATH. */
int address_parse_remote(const char *text, struct address *address, struct error *error);
/* vsock:PORT or unix:PATH. The CID is left 0. */
int address_parse_listen(const char *text, struct address *address, struct error *error);
/* Returns `text`. */
const char *address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE]);

/* The messages of proto/envelope.proto, and the choice of a version. */
#pragma once

#include "wire/wire.h"

#define METHOD_PING "ping"

enum {
    PROTOCOL_OLDEST = 1,
    PROTOCOL_NEWEST = 1,
    METHOD_NAME_SIZE = 32,
    BOOT_NAME_SIZE = 80,
    HELLO_METHODS_MAX = 64,
};

enum envelope_kind {
    ENVELOPE_UNKNOWN, /* from a newer peer */
    ENVELOPE_HELLO,
    ENVELOPE_REFUSAL,
    ENVELOPE_CALL,
    ENVELOPE_REPLY,
};

enum refusal_cause {
    REFUSAL_OTHER,
    REFUSAL_NOT_ALLOWED,
    REFUSAL_VERSION,
    REFUSAL_TOO_MANY,
};

struct hello {
    uint32_t oldest_version, newest_version;
    char software[32];
    char boot[BOOT_NAME_SIZE];
    size_t method_count;
    char methods[HELLO_METHODS_MAX][METHOD_NAME_SIZE];
};

/* Its text has been through text_clean. */
struct envelope {
    enum envelope_kind kind;
    struct hello *hello;           /* a hello's */
    enum refusal_cause cause;      /* a refusal's */
    char text[400];                /* a refusal's text; for a reply, why it declines, or empty */
    uint64_t id;                   /* a call's or a reply's */
    struct wire_bytes body;        /* likewise */
    char method[METHOD_NAME_SIZE]; /* a call's */
};

/* Appends it as a frame. */
void envelope_encode(const struct envelope *envelope, byte_vec *bytes);
/* What the envelope points to is in the arena. */
int envelope_decode(struct wire_arena *arena, struct wire_bytes frame, struct envelope *envelope,
                    struct error *error);

/* This release's hello, with no methods yet. */
void hello_init(struct hello *hello);
bool hello_offers(const struct hello *hello, const char *method);
/* Fails if the peer shares no version with this release. `peer_name` and `own_name` are for the message. */
int hello_check_version(const struct hello *peer, const char *peer_name, const char *own_name,
                        struct error *error);

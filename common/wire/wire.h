/* What every codec shares: the bounds on a message, and packing and unpacking within them. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/error.h"
#include "base/vec.h"

enum {
    WIRE_FRAME_MAX = 1 << 20,
    WIRE_BODY_MAX = WIRE_FRAME_MAX - 1024,
    /* The total that unpacking one message may allocate, including memory that it frees again. */
    WIRE_DECODED_MAX = 8 << 20,
};

/* Borrowed bytes. */
struct wire_bytes {
    const uint8_t *data;
    size_t size;
};

/* Memory for the generated structures of one message, released at once. All zeroes is an empty one. */
struct wire_arena {
    struct wire_block *blocks;
    size_t used;
};

void wire_arena_deinit(struct wire_arena *arena);
#define AUTO_ARENA __attribute__((cleanup(wire_arena_deinit)))

/* Zeroed. For building a message to send. */
void *wire_allocate(struct wire_arena *arena, size_t count, size_t size) NEVER_NULL;
/* An array of `count` pointers to initialised messages, for a repeated field. */
void *wire_allocate_messages(struct wire_arena *arena, const ProtobufCMessageDescriptor *type, size_t count)
    NEVER_NULL;

/* Appends the encoded message. */
void wire_pack(const ProtobufCMessage *message, byte_vec *bytes);
/* Unpacks untrusted bytes into the arena. Text and enums are unchecked: validating is the codec's job. */
void *wire_unpack(struct wire_arena *arena, const ProtobufCMessageDescriptor *type, struct wire_bytes bytes,
                  struct error *error);

static inline struct wire_bytes wire_bytes_of(const byte_vec *bytes)
{
    return bytes ? (struct wire_bytes){bytes->items, bytes->count} : (struct wire_bytes){0};
}

/* Text travels as `bytes` where it need not be UTF-8. The result borrows `text`. */
ProtobufCBinaryData wire_text(const char *text);
/* Copies such a field through text_clean, up to its first NUL. */
void wire_clean_text(char *buffer, size_t size, ProtobufCBinaryData field);

/* Frames: a 4-byte big-endian length, then that many bytes. */
#pragma once

#include "wire/wire.h"

enum {
    FRAME_HEADER_SIZE = 4
};

/* Buffers a partial frame. It never allocates ahead of the bytes received. A zeroed struct is empty. */
struct frame_reader {
    byte_vec partial;
};

void frame_reader_deinit(struct frame_reader *reader);

/* Returns false to stop the reading. The bytes are valid until it returns. */
typedef bool frame_fn(void *context, struct wire_bytes frame);

/* Calls `found` for each frame that `data` completes. It fails for a length of 0 or over WIRE_FRAME_MAX. */
int frame_reader_feed(struct frame_reader *reader, struct wire_bytes data, frame_fn *found, void *context,
                      struct error *error);

/* Appends the message as a frame. */
void frame_pack(const ProtobufCMessage *message, byte_vec *bytes);

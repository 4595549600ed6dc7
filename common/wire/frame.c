#include "wire/frame.h"

#include <arpa/inet.h>

void frame_reader_deinit(struct frame_reader *reader)
{
    VEC_FREE(&reader->partial);
}

/* The size of the frame that starts at `bytes`, header included; that of a header while there is less. */
static uint64_t wanted_size(struct wire_bytes bytes)
{
    uint32_t length = 0;
    if (bytes.size >= FRAME_HEADER_SIZE)
        memcpy(&length, bytes.data, sizeof length);
    return FRAME_HEADER_SIZE + (uint64_t)ntohl(length);
}

static int check_length(struct wire_bytes bytes, struct error *error)
{
    uint64_t length = wanted_size(bytes) - FRAME_HEADER_SIZE;
    if (length > WIRE_FRAME_MAX)
        return error_set(error, "a frame of %llu bytes is over the limit of %d", (unsigned long long)length,
                         WIRE_FRAME_MAX);
    return bytes.size >= FRAME_HEADER_SIZE && length == 0 ? error_set(error, "a frame is empty") : 0;
}

static struct wire_bytes take(struct wire_bytes *data, size_t size)
{
    struct wire_bytes taken = {data->data, MIN(size, data->size)};
    data->data += taken.size;
    data->size -= taken.size;
    return taken;
}

int frame_reader_feed(struct frame_reader *reader, struct wire_bytes data, frame_fn *found, void *context,
                      struct error *error)
{
    while (data.size) {
        struct wire_bytes frame;
        if (!reader->partial.count && data.size >= wanted_size(data)) {
            frame = take(&data, wanted_size(data));
        } else {
            size_t missing = wanted_size(wire_bytes_of(&reader->partial)) - reader->partial.count;
            struct wire_bytes more = take(&data, missing);
            byte_vec_append(&reader->partial, more.data, more.size);
            frame = wire_bytes_of(&reader->partial);
        }
        if (check_length(frame, error) < 0)
            return -1;
        if (frame.size < wanted_size(frame))
            continue;
        take(&frame, FRAME_HEADER_SIZE);
        bool go_on = found(context, frame);
        VEC_FREE(&reader->partial);
        if (!go_on)
            break;
    }
    return 0;
}

void frame_pack(const ProtobufCMessage *message, byte_vec *bytes)
{
    size_t start = bytes->count;
    uint32_t length = 0;
    byte_vec_append(bytes, &length, sizeof length);
    wire_pack(message, bytes);
    length = htonl((uint32_t)(bytes->count - start - FRAME_HEADER_SIZE));
    memcpy(bytes->items + start, &length, sizeof length);
}

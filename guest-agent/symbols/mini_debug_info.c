#include "symbols/mini_debug_info.h"

#include <lzma.h>

enum {
    /* Symbol tables shrink to about a tenth, and a small file is mostly padding. */
    EXPANSION_MAX = 64,
    SMALL_SIZE = 1 << 20,
    UNPACKED_SIZE_MAX = 48 << 20,
    /* Enough for the dictionary of xz's default preset, which distributions use, and for all up to -8. */
    DECODER_MEMORY_MAX = 40 << 20,
};

bool mini_debug_info_unpack(const uint8_t *packed, size_t size, byte_vec *unpacked)
{
    size_t limit =
        MIN(SMALL_SIZE + MIN(size, (size_t)UNPACKED_SIZE_MAX) * EXPANSION_MAX, (size_t)UNPACKED_SIZE_MAX);
    lzma_stream stream = LZMA_STREAM_INIT;
    stream.next_in = packed;
    stream.avail_in = size;
    /* Only the pages that are written to take memory. */
    uint8_t *bytes = stream.next_out = malloc(limit);
    stream.avail_out = limit;
    bool whole = bytes && lzma_stream_decoder(&stream, DECODER_MEMORY_MAX, 0) == LZMA_OK &&
                 lzma_code(&stream, LZMA_FINISH) == LZMA_STREAM_END;
    size_t count = stream.total_out;
    lzma_end(&stream);
    if (whole)
        *unpacked = (byte_vec){memory_resize(bytes, count, 1), count, count};
    else
        free(bytes);
    return whole;
}

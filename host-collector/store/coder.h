/*
 * A stream of numbers that one and the same code both writes and reads. Each function takes the value that
 * was kept from the sample before and, for writing, the given one; either way the kept value ends up as the
 * new one. A failure is remembered, and leaves values that are safe to use.
 *
 * The bytes are part of format 1: each number is an unsigned LEB128, and a 0 is followed by the count of the
 * further zeros that it stands for.
 */
#pragma once

#include "base/vec.h"

struct coder {
    byte_vec *output;          /* NULL when reading */
    const uint8_t *next, *end; /* when reading */
    uint64_t zeros;            /* of the current run: those not yet written, or not yet handed out */
    const char *failure;       /* static: what was wrong first; or NULL */
};

void coder_fail(struct coder *coder, const char *failure);
/* Writes what is pending, or checks that all has been read. */
void coder_finish(struct coder *coder);

/* One plain number, outside any stream. */
void coder_put_leb128(byte_vec *output, uint64_t value);
bool coder_take_leb128(struct coder *coder, uint64_t *value);

/* coder_number, for all but the commonest cases of reading. */
uint64_t coder_transfer(struct coder *coder, uint64_t given);

static inline uint64_t coder_number(struct coder *coder, uint64_t given)
{
    if (coder->output)
        return coder_transfer(coder, given);
    if (coder->zeros) {
        coder->zeros--;
        return 0;
    }
    bool is_one_byte = coder->next < coder->end && *coder->next > 0 && *coder->next < 0x80;
    return is_one_byte ? *coder->next++ : coder_transfer(coder, given);
}

/* A value as its zigzagged distance, modulo 2^64, from the kept one plus `expected_rise`. Returns its rise.
 */
static inline uint64_t coder_change(struct coder *coder, uint64_t *kept, uint64_t given,
                                    uint64_t expected_rise)
{
    uint64_t surprise = given - *kept - expected_rise;
    uint64_t zigzag = coder_number(coder, surprise << 1 ^ -(surprise >> 63));
    uint64_t rise = expected_rise + (zigzag >> 1 ^ -(zigzag & 1));
    *kept += rise;
    return rise;
}

/* coder_change with no rise expected, for a value of at most `most`. Returns the new value. */
uint32_t coder_bounded(struct coder *coder, uint32_t kept, uint32_t given, uint32_t most);

/* 0 if it is unchanged; else its length plus 1, and its bytes. What is read goes through text_clean. */
void coder_text(struct coder *coder, char *kept, size_t size, const char *given);

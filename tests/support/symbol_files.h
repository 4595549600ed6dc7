/* Writes small symbol files of the kinds that runtimes make, for unit tests and as a fuzzer's seeds. */
#pragma once

#include <string.h>

#include "base/vec.h"

#define APPEND_NUMBERS(bytes, type, ...)                                                                     \
    byte_vec_append(bytes, (const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__}))

static inline void jitdump_write_header(byte_vec *bytes)
{
    APPEND_NUMBERS(bytes, uint32_t, 0x4a695444, 1, 40, 62, 0, 7, 0, 0, 0, 0);
}

static inline void jitdump_write_load(byte_vec *bytes, uint64_t index, uint64_t start, uint32_t size,
                                      const char *name)
{
    APPEND_NUMBERS(bytes, uint32_t, 0, 56 + (uint32_t)strlen(name) + 1 + size, 0, 0, 7, 7);
    APPEND_NUMBERS(bytes, uint64_t, start, start, size, index);
    byte_vec_append(bytes, name, strlen(name) + 1);
    for (uint32_t i = 0; i < size; i++)
        VEC_PUSH(bytes, 0x90);
}

static inline void jitdump_write_move(byte_vec *bytes, uint64_t index, uint64_t start, uint32_t size)
{
    APPEND_NUMBERS(bytes, uint32_t, 1, 64, 0, 0, 7, 7);
    APPEND_NUMBERS(bytes, uint64_t, start, 0, start, size, index);
}

/* main.f has the addresses 0x1000 to 0x103f, and a frame from 0x1004 on. runtime.goexit has the next 16. */
static inline void go_write_table(byte_vec *bytes)
{
    APPEND_NUMBERS(bytes, uint8_t, 0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8);
    APPEND_NUMBERS(bytes, uint64_t, 2, 0, 0x1000, 72, 0, 0, 96, 104);
    byte_vec_append(bytes, (const char[24]){"main.f\0runtime.goexit"}, 24);
    APPEND_NUMBERS(bytes, uint8_t, 0, 2, 4, 32, 60, 0, 0, 0);
    APPEND_NUMBERS(bytes, uint32_t, 0, 20, 64, 40, 80);
    APPEND_NUMBERS(bytes, uint32_t, 0, 0, 0, 0, 1);
    APPEND_NUMBERS(bytes, uint32_t, 64, 7, 0, 0, 0);
}

/* A tracepoint's `format` file: where its fields lie, and the names that it prints for numbers. */
#pragma once

#include "base/vec.h"

struct trace_field {
    uint32_t offset, size; /* in bytes, from the start of the record */
};

struct trace_symbol {
    uint64_t value;
    char name[48];
};

typedef VEC(struct trace_symbol) trace_symbol_vec;

enum {
    TRACE_SYMBOLS_MAX = 1024
};

/* `text` is the whole file, terminated. */
bool trace_format_id(const char *text, uint64_t *id);
bool trace_format_field(const char *text, const char *name, struct trace_field *field);

/*
 * Appends the entries of the `index`th (from 0) __print_symbolic table whose argument mentions `field`. Skips
 * entries whose value is not a constant expression, such as an enum name that the kernel did not expand.
 */
void trace_format_symbols(const char *text, const char *field, size_t index, trace_symbol_vec *symbols);

/* The low 32 bits of a field of a little-endian record. False if the record is too short. */
bool trace_field_read(struct trace_field field, const void *record, size_t size, uint32_t *value);

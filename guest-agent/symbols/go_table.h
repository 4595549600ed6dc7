/*
 * The table of functions that every Go program keeps for its own stack traces, even when it is stripped
 * (.gopclntab, in the format of Go 1.18 and later). It is untrusted: use this in the sandbox.
 */
#pragma once

#include "symbols/elf_image.h"

/* A zeroed struct is an empty table. */
struct go_table {
    const uint8_t *bytes;
    size_t size;
    uint64_t text, function_count;
    uint64_t names, values, functions; /* offsets of its parts */
    uint8_t instruction_size;
};

struct go_function {
    const char *name; /* points into the table */
    bool has_frame;   /* at this address */
    bool is_outermost;
};

/* Leaves the table empty if the file has none. */
void go_table_init(struct go_table *table, const struct elf_image *image);
/* For a table that starts at `bytes`. `text` is where the code starts, for versions that do not say. */
bool go_table_parse(struct go_table *table, const uint8_t *bytes, size_t size, uint64_t text);

bool go_table_find(const struct go_table *table, uint64_t address, struct go_function *function);

/* The names that a JIT compiler writes to /tmp/perf-PID.map. The file is untrusted: use this in the sandbox.
 */
#pragma once

#include "symbols/table.h"

/* A zeroed struct is an empty map. */
struct jit_map {
    struct symbol_table table;
    VEC(char *) texts; /* the chunks read so far; the names point into them */
    uint64_t consumed; /* bytes of the file that were parsed; always whole lines */
    char tail[64];     /* the last of those bytes, to detect that the file was rewritten */
    size_t tail_size;
};

void jit_map_deinit(struct jit_map *map);

/* Reads the lines that were appended. If two lines cover an address, the later one wins. */
void jit_map_update(struct jit_map *map, int fd);

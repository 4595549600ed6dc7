/* The names that a JIT compiler writes to /tmp/perf-PID.map. The file is untrusted: use this in the sandbox.
 */
#pragma once

#include "symbols/table.h"

/* All zeroes is an empty one. */
struct jit_map {
    struct symbol_table table;
    VEC(char *) texts; /* what has been read, in pieces; the names point into them */
    uint64_t consumed; /* bytes of the file, all of them whole lines */
    char tail[64];     /* the last of those bytes, to tell a file that grew from one that was written anew */
    size_t tail_size;
};

void jit_map_deinit(struct jit_map *map);

/* Reads what the file has gained. Of two lines that cover one address, the later one holds. */
void jit_map_update(struct jit_map *map, int fd);

/*
 * The names in a jit-PID.dump, the binary format that JIT compilers write for `perf inject`. The file is
 * untrusted: use this in the sandbox.
 */
#pragma once

#include "base/map.h"
#include "symbols/table.h"

/* A zeroed struct is an empty one. */
struct jitdump {
    struct symbol_table table;
    VEC(char *) names;
    struct map names_by_index; /* a record that moves code refers to it by its index */
    uint64_t consumed;         /* bytes of the file that were parsed; always whole records */
    size_t text_size;
};

void jitdump_deinit(struct jitdump *dump);

/* Reads the records that were appended. If two cover an address, the later one wins. */
void jitdump_update(struct jitdump *dump, int fd);

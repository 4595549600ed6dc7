/* One file of names, from its first sighting on: keeping it open, noticing changes, and having it parsed. */
#pragma once

#include <sys/stat.h>

#include "base/map.h"
#include "profile/dso_open.h"
#include "symbols/symbolizer.h"

struct source {
    const struct code_file *file;
    int fd, root; /* or -1; an ELF file's root is kept only until its debug file has been looked for */
    int debug_fd;
    pid_t last_pid; /* of the latest sighting */
    struct jit_owner owner;
    uint64_t version; /* of its content, as far as that can be told without reading it */

    uint32_t number;     /* its name in the symbolizer; 0 while it is not loaded */
    uint32_t generation; /* the symbolizer's, when it was loaded */
    unsigned searches;
    bool changed, broken, told;
    struct error trouble; /* why it gives no names, or empty */

    /* The namer's. */
    struct map names; /* by address */
    VEC(uint64_t) questions;
};

/* What all sources share. All zeroes is a fresh one. */
struct library {
    struct symbolizer symbolizer;
    uint32_t last_number;
    size_t open_count, searches;
};

struct source *source_create(const struct code_file *file);
void source_destroy(struct source *source);

/* Opens the file if it is not open. Returns whether names that were found before may no longer hold. */
bool source_refresh(struct source *source, struct library *library, const struct sighting *where);

/* As symbolizer_find. Returns false if the source gives no names. */
bool source_find(struct source *source, struct library *library, const uint64_t *addresses, size_t count,
                 struct symbol_answer *answers);

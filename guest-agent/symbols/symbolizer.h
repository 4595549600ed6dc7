/*
 * Names for addresses, from files that belong to the guest's users. A child with no rights parses them, and
 * is handed only descriptors. Every call waits for it, within a deadline: keep them off the event loop.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "symbols/elf_file.h"

enum {
    SYMBOL_NAME_SIZE = 1024,
    SYMBOLIZER_BATCH = 64,
};

enum source_kind {
    SOURCE_ELF,    /* addresses are offsets in the file */
    SOURCE_KERNEL, /* /proc/kallsyms */
    SOURCE_JIT,    /* a perf-PID.map */
};

struct source_facts {
    uint8_t usable;
    uint8_t stripped; /* a debug file may have more names */
    struct build_id build_id;
};

/* All zeroes is one with no child; the first call starts it. */
struct symbolizer {
    pid_t child;
    int socket;
    /* Rises when a child is lost, and with it all that was loaded. */
    uint32_t generation;
    uint8_t *reply;
};

void symbolizer_deinit(struct symbolizer *symbolizer);

/*
 * Each fails with the code EPIPE if the child died of the request or answered nonsense, with ETIMEDOUT if it
 * took too long, and with ECHILD if none can be started. `source` is any number that the caller chooses.
 */

/* A kernel's or a JIT's source may be loaded again when its file has changed. */
int symbolizer_load(struct symbolizer *symbolizer, uint32_t source, enum source_kind kind, int fd,
                    struct source_facts *facts, struct error *error);
/* A file of another build id is passed over. */
int symbolizer_add_debug(struct symbolizer *symbolizer, uint32_t source, int fd, struct error *error);

struct symbol_answer {
    const char *name; /* untrusted, valid until the next call; empty if there is none */
    uint64_t address; /* without a name: the start of the function if that is known, else what was asked */
};

/* For 1 to SYMBOLIZER_BATCH addresses. */
int symbolizer_find(struct symbolizer *symbolizer, uint32_t source, const uint64_t *addresses, size_t count,
                    struct symbol_answer *answers, struct error *error);

/*
 * A DSO, as perf calls it: an ELF file, the kernel or a JIT's map file. Keeps the file open, detects changes,
 * and has the symbolizer parse it.
 */
#pragma once

#include <sys/stat.h>

#include "base/map.h"
#include "profile/aggregate/dso_open.h"
#include "profile/aggregate/runtime_hints.h"
#include "symbols/symbolizer.h"

/* An address in JIT code that was not in the JIT's map yet. */
struct jit_placeholder {
    uint32_t name;
    uint64_t frames; /* how often it was in a stack */
};

struct dso {
    const struct code_file *file;
    int fd, root; /* or -1; an ELF file's root is kept only until the search for its debug file */
    int debug_fd, jitdump_fd;
    struct file_location jitdump; /* its `file` is NULL if the process has none */
    struct file_identity identity;
    pid_t last_pid; /* of the latest file_location */
    struct jit_owner owner;
    uint64_t version; /* changes with its content, as far as can be seen without reading it */

    uint32_t id;         /* its id in the symbolizer; 0 while it is not loaded */
    uint32_t generation; /* the symbolizer's generation when it was loaded */
    unsigned searches;
    bool opened_ahead, changed, broken, reported;
    bool lost_inlined;    /* its debug information crashed the child, or needs too much memory */
    struct error failure; /* why it has no symbols, or empty */

    /* Owned by the frame resolver. */
    struct map addresses; /* the cached name and rule of each */
    struct map inlined;   /* for some of those, where their run starts in the resolver's `inlined`, plus 1 */
    VEC(uint64_t) pending;
    uint64_t used_in_batch;
    /* The same, only for JIT code. */
    enum jit_runtime runtime;
    struct map placeholders; /* by address */
    uint64_t frames, unnamed_frames;
};

/* State that all DSOs share. A zeroed struct is ready to use. */
struct dso_cache {
    struct symbolizer symbolizer;
    uint32_t last_id;
    size_t open_count, searches;
};

struct dso *dso_create(const struct code_file *file);
void dso_destroy(struct dso *dso);

/* Opens an ELF file that no stack has needed yet, if that is cheap, in case its process exits. */
void dso_open_ahead(struct dso *dso, struct dso_cache *cache, const struct file_location *location);
/* Tells a JIT's DSO about its process's jitdump file. */
void dso_set_jitdump(struct dso *dso, const struct file_location *location);
/* Opens the file if it is not open. Returns true if it has changed, so that cached names are stale. */
bool dso_refresh(struct dso *dso, struct dso_cache *cache, const struct file_location *location);

/* See symbolizer_find. Returns false if the DSO's symbols are not available. */
bool dso_find_symbols(struct dso *dso, struct dso_cache *cache, const uint64_t *addresses, size_t count,
                      struct symbol_details details, struct symbol_result *results);

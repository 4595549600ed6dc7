/*
 * Looks up symbols and unwind rules in files that belong to the guest's users. An unprivileged child process
 * parses them, and gets only their descriptors. Every call blocks until the child replies or times out, so do
 * not call these on the event loop.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/error.h"
#include "model/profile.h"
#include "symbols/unwind_rule.h"

enum {
    SYMBOL_NAME_SIZE = 1024,
    INLINED_NAMES_SIZE = 3072,
    SYMBOLIZER_BATCH = 32, /* so that a reply fits in a socket's buffer */
};

enum dso_kind {
    DSO_ELF,     /* addresses are offsets in the file */
    DSO_KERNEL,  /* /proc/kallsyms */
    DSO_JIT,     /* a perf-PID.map */
    DSO_JITDUMP, /* a jit-PID.dump; it may share its id with the same process's DSO_JIT */
};

/* A part of a file that was refused, while the rest is used. */
enum dso_problem {
    DSO_NO_PROBLEM,
    DSO_BAD_MINI_DEBUG_INFO,
    DSO_BAD_UNWIND_DATA,
    DSO_BAD_DEBUG_INFO,
    DSO_PROBLEM_COUNT,
};

struct dso_info {
    uint8_t usable;
    uint8_t stripped; /* a debug file may have more names */
    struct file_identity identity;
    char debug_link[NAME_MAX + 1]; /* the name of its debug file, with no "/"; or empty */
};

/* With only `heap_size` set, it has no child yet; the first call starts it. */
struct symbolizer {
    size_t heap_size; /* the child's limit */
    pid_t child;
    int socket;
    /* Incremented when the child is lost, along with everything that it had loaded. */
    uint32_t generation;
    uint8_t *reply;
};

void symbolizer_deinit(struct symbolizer *symbolizer);

/*
 * Each fails with the code EPIPE if the child crashed, ran out of memory or sent a malformed reply, ETIMEDOUT
 * if it took too long, and ECHILD if it cannot be started. `dso_id` is any number that the caller chooses.
 */

/* The kernel or a JIT's file may be loaded again under the same id when its file has changed. */
int symbolizer_load(struct symbolizer *symbolizer, uint32_t dso_id, enum dso_kind kind, int fd,
                    struct dso_info *info, struct error *error);
/* Returns 1 if the file was taken, and 0 if it is not the DSO's debug file. */
int symbolizer_add_debug(struct symbolizer *symbolizer, uint32_t dso_id, int fd, struct error *error);

struct symbol_result {
    const char *name;         /* untrusted, valid until the next call; empty if there is none */
    const char *inlined;      /* the same, as inlines_find gives them */
    uint64_t address;         /* without a name: the function's start if known, else the requested address */
    uint64_t virtual_address; /* in an ELF file; otherwise 0 */
    uint32_t problem;         /* an enum dso_problem */
    struct unwind_rule rule;
};

/* What to find besides a name. */
struct symbol_details {
    bool rule, inlined;
};

/* For 1 to SYMBOLIZER_BATCH addresses. A rule that was not asked for is UNWIND_NO_DATA. */
int symbolizer_find(struct symbolizer *symbolizer, uint32_t dso_id, const uint64_t *addresses, size_t count,
                    struct symbol_details details, struct symbol_result *results, struct error *error);

/* Gives frames their names, in a call tree. It opens files and waits for the symbolizer: keep it off the
 * loop. */
#pragma once

#include <stdatomic.h>

#include "profile/dso.h"
#include "stacks/calltree.h"

/* An address in a JIT's code that its map did not have yet. */
struct late_name {
    struct source *source;
    uint64_t address;
    uint32_t name;
};

struct namer {
    struct calltree *tree;
    struct library library;
    VEC(struct source *) sources; /* by the id of their file; NULL until it is sampled */
    size_t remembered;            /* addresses, in all sources */
    VEC(struct late_name) late;
    profile_note_vec notes;
    size_t troubles;
    bool full;
    atomic_bool cancelled; /* any thread may set it, to have the work in hand cut short */
};

/* The tree is borrowed. */
void namer_init(struct namer *namer, struct calltree *tree);
void namer_deinit(struct namer *namer);

/* Finds the names that the batch needs. */
void namer_learn(struct namer *namer, const struct batch *batch);
/* For a frame of the batch that was learnt last. */
uint32_t namer_frame(struct namer *namer, struct raw_frame frame);
/* A name for untrusted text; one that stands for all the rest once there are too many. */
uint32_t namer_text(struct namer *namer, enum frame_kind kind, const char *text, uint32_t file);

/* Some JITs write their map only when asked, or as they exit. Adds the names that this improves to `renamed`.
 */
void namer_finish(struct namer *namer, int_vec *renamed);

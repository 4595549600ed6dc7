/*
 * Resolves frames to names in a call tree. It opens files and waits for the symbolizer, so do not call it on
 * the event loop.
 */
#pragma once

#include <stdatomic.h>

#include "base/notices.h"
#include "profile/dso.h"
#include "stacks/calltree.h"

/* An address in JIT code that was not in the JIT's map file yet. */
struct unresolved_jit_frame {
    struct dso *dso;
    uint64_t address;
    uint32_t name;
};

struct frame_resolver {
    struct calltree *tree;
    struct dso_cache cache;
    VEC(struct dso *) dsos; /* indexed by code_file id; NULL until the file is sampled */
    size_t cached;          /* the number of cached addresses in all DSOs */
    VEC(struct unresolved_jit_frame) jit_frames;
    struct notices notes;
    size_t failures;
    atomic_bool cancelled; /* any thread may set it to cut the current work short */
};

/* The tree is borrowed. */
void frame_resolver_init(struct frame_resolver *resolver, struct calltree *tree);
void frame_resolver_deinit(struct frame_resolver *resolver);

/* Looks up all the addresses in the batch. */
void frame_resolver_resolve_batch(struct frame_resolver *resolver, const struct sample_batch *batch);
/* Returns the name of a frame of the batch that was resolved last. */
uint32_t frame_resolver_name_of(struct frame_resolver *resolver, struct raw_frame frame);
/* Returns the name for untrusted text, or the name "[more names]" once there are too many. */
uint32_t frame_resolver_intern(struct frame_resolver *resolver, enum frame_kind kind, const char *text,
                               uint32_t file);

/*
 * Looks up the unresolved JIT frames again, because some JITs write their map file only on request or at
 * exit. Adds the names that changed to `renamed`.
 */
void frame_resolver_finish(struct frame_resolver *resolver, int_vec *renamed);

/*
 * Resolves addresses to names in a call tree and to unwind rules, and caches both. It opens files and waits
 * for the symbolizer, so do not call it on the event loop.
 */
#pragma once

#include <stdatomic.h>

#include "base/notices.h"
#include "profile/aggregate/dso.h"
#include "profile/aggregate/memory_limits.h"
#include "stacks/calltree.h"

struct frame_resolver {
    struct calltree *tree;
    struct symbol_details details;
    bool with_addresses;
    size_t limit_divisor;
    const struct sample_batch *batch;
    struct dso_cache cache;
    VEC(struct dso *) dsos; /* indexed by code_file id; NULL until a process that has the file is sampled */
    size_t cached;          /* the number of cached addresses in all DSOs */
    VEC(struct unwind_rule *) rules; /* each different rule once */
    struct map rules_by_hash;
    VEC(uint32_t) inlined; /* runs of names, each with the innermost first and a 0 at its end */
    size_t placeholder_count;
    struct notices notes;
    size_t failures;
    atomic_bool cancelled; /* any thread may set it to cut the current work short */
};

/* The tree is borrowed. */
void frame_resolver_init(struct frame_resolver *resolver, struct calltree *tree,
                         const struct profile_options *options, const struct memory_limits *limits);
void frame_resolver_deinit(struct frame_resolver *resolver);

/* Opens the batch's files, and looks up the addresses that are known before unwinding. The batch is borrowed.
 */
void frame_resolver_begin_batch(struct frame_resolver *resolver, const struct sample_batch *batch);

struct resolved_frame {
    uint32_t name; /* 0 if nothing is mapped at the address */
    struct unwind_code code;
    const uint32_t *inlined; /* such a run, valid until the next call; or NULL */
};

/* For addresses of the current batch. `process` may be NULL. */
uint32_t frame_resolver_kernel_frame(struct frame_resolver *resolver, uint64_t address);
struct resolved_frame frame_resolver_user_frame(struct frame_resolver *resolver,
                                                const struct batch_process *process, uint64_t address);

/* The same for a word that may be no frame at all. */
struct unwind_code frame_resolver_try(struct frame_resolver *resolver, const struct batch_process *process,
                                      uint64_t address);

/* Returns the name for untrusted text, or the name "[more names]" once there are too many. */
uint32_t frame_resolver_intern(struct frame_resolver *resolver, enum frame_kind kind, const char *text,
                               uint32_t file);

/*
 * Looks up the unnamed JIT frames again, because some JITs write their map file only on request or at exit.
 * Adds the names that changed to `renamed`.
 */
void frame_resolver_finish(struct frame_resolver *resolver, int_vec *renamed);

/*
 * Finds the callers in a copy of a thread's stack. Each frame is unwound by its rule if it has one, and
 * otherwise by its frame pointer. It does no I/O, and reads nothing but what it is given.
 */
#pragma once

#include "symbols/unwind_rule.h"

struct user_stack {
    /*
     * What the kernel found by following frame pointers: the program counter, then return addresses. It
     * reaches further than the copy, and onto other stacks. It may be empty.
     */
    const uint64_t *chain;
    size_t chain_count;
    const uint64_t *registers; /* UNWIND_REGISTERS of them; or NULL, and then only the chain is used */
    uint64_t address;          /* of the first byte of the copy */
    const uint8_t *bytes;
    size_t size;
};

/*
 * Receives each frame, the innermost first, as an address inside the instruction that is executing or
 * calling. Returns that address's rule, or NULL to end the walk.
 */
typedef const struct unwind_rule *unwind_visit_fn(void *context, uint64_t address);

enum unwind_result {
    UNWIND_COMPLETE,
    UNWIND_TRUNCATED,
    UNWIND_PAST_COPY, /* truncated, because the next frame lies beyond the copy */
};

/* Without `use_frame_pointers`, a frame that has no unwind data ends the chain. `visit` must bound its
 * length. */
enum unwind_result unwind_stack(const struct user_stack *stack, bool use_frame_pointers,
                                unwind_visit_fn *visit, void *context);

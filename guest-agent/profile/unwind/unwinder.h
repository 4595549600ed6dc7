/*
 * Finds the callers in a copy of a thread's stack. Each frame is unwound by its rule if it has one, and
 * otherwise by its frame pointer, or by a search for its return address. It does no I/O, and reads nothing
 * but what it is given.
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

enum visit_purpose {
    VISIT_FRAME,
    VISIT_INFERRED, /* a frame that was found by searching the stack; others may be missing before it */
    VISIT_TRIAL,    /* no frame: the walk only asks what is at the address */
};

struct unwind_code {
    const struct unwind_rule *rule; /* NULL if there is no code, or to end the walk */
    uint32_t file;                  /* any number that tells files apart */
    bool is_jit;
};

/* Receives each frame, the innermost first, as an address inside the instruction that is executing or
 * calling. */
typedef struct unwind_code unwind_visit_fn(void *context, uint64_t address, enum visit_purpose purpose);

enum unwind_result {
    UNWIND_COMPLETE,
    UNWIND_INFERRED_END,    /* the last frame has no unwind data, and nothing above it can be a caller */
    UNWIND_TRUNCATED,       /* for lack of unwind data */
    UNWIND_PAST_COPY,       /* the next frame lies beyond the copy */
    UNWIND_MAYBE_PAST_COPY, /* the same, if what is in the frame pointer's register is a frame pointer */
    UNWIND_OTHER_STACK,
    UNWIND_UNFOLLOWED, /* there is unwind data, but it leads nowhere */
};

/* Without `use_frame_pointers`, a frame that has no unwind data ends the chain. `visit` must bound its
 * length. */
enum unwind_result unwind_stack(const struct user_stack *stack, bool use_frame_pointers,
                                unwind_visit_fn *visit, void *context);

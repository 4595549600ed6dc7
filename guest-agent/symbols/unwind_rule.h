/*
 * How to get from the registers at one instruction to those of the caller. The sandboxed child makes these
 * rules from a file's unwind data, and the agent applies them, so the child never sees a stack.
 */
#pragma once

#include "base/macros.h"

/* DWARF's register numbers. */
enum {
#if defined(__x86_64__)
    UNWIND_FP = 6,
    UNWIND_SP = 7,
    UNWIND_PC = 16,
    UNWIND_CAN_SEARCH = 1, /* a return address is just below the caller's stack pointer */
#elif defined(__aarch64__)
    UNWIND_FP = 29,
    UNWIND_LR = 30,
    UNWIND_SP = 31,
    UNWIND_PC = 32,
    UNWIND_CAN_SEARCH = 0,
#endif
    UNWIND_REGISTERS = UNWIND_PC + 1,
    /* The canonical frame address, which is the caller's stack pointer. Rules refer to it like a register. */
    UNWIND_CFA = UNWIND_REGISTERS,
};

enum unwind_method {
    UNWIND_NO_DATA,     /* the code has no unwind data; it may keep a frame pointer */
    UNWIND_CFI,         /* the other fields of the rule apply */
    UNWIND_OUTERMOST,   /* it has no caller */
    UNWIND_UNSUPPORTED, /* its unwind data cannot be followed */
    UNWIND_GO,          /* Go code, which always keeps a frame pointer */
    UNWIND_GO_NO_FRAME, /* the same, where the function has not set up a frame */
    UNWIND_PYTHON,      /* the trampoline that CPython calls for each Python function */
    UNWIND_SEARCH,      /* the code has no unwind data, and is not known to keep a frame pointer */
    UNWIND_METHOD_COUNT,
};

/* What the instruction that ends at an address calls. */
enum call_kind {
    CALL_NONE,
    CALL_DESCRIBED, /* a function of the same file that has unwind data */
    CALL_OUTSIDE,   /* another file, or code without unwind data */
    CALL_ANYWHERE,
};

/* A register plus `offset`; with `load`, the word at that address plus `addend`. */
struct unwind_value {
    uint8_t target; /* the caller's register that gets the value */
    uint8_t base;
    uint8_t load;
    uint8_t unused;
    int32_t offset, addend;
};

/* It has no padding, so equal rules have equal bytes. */
struct unwind_rule {
    uint8_t method;
    uint8_t signal_frame; /* the caller was interrupted, so its address does not follow a call */
    uint8_t call;         /* an enum call_kind */
    uint8_t count;        /* of `saved`; a register that is not listed keeps its value */
    /* For UNWIND_SEARCH: the low bits of where its function starts, and of what it calls directly; or 0. */
    uint32_t function, callee;
    struct unwind_value cfa;
    struct unwind_value saved[UNWIND_REGISTERS];
};

/* The number of bytes that are in use. */
static inline size_t unwind_rule_size(const struct unwind_rule *rule)
{
    return offsetof(struct unwind_rule, saved) + rule->count * sizeof *rule->saved;
}

/* The rule at a function's first instruction, which also holds throughout code that never touches the stack.
 */
static inline struct unwind_rule unwind_rule_at_entry(void)
{
#if defined(__x86_64__)
    return (struct unwind_rule){UNWIND_CFI, .count = 1, .cfa = {.base = UNWIND_SP, .offset = 8},
                                .saved = {{UNWIND_PC, UNWIND_CFA, .load = true, .offset = -8}}};
#else
    return (struct unwind_rule){UNWIND_CFI, .count = 1, .cfa = {.base = UNWIND_SP},
                                .saved = {{UNWIND_PC, UNWIND_LR}}};
#endif
}

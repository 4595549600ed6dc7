#include "profile/unwind/unwinder.h"

#include <string.h>

#define BIT(number) (UINT64_C(1) << (number))

enum {
    WORD = sizeof(uint64_t),
    /* A frame pointer points to a frame record: the caller's frame pointer, and then the return address. */
    RECORD_SIZE = 2 * WORD,
    /* An address further than this above the copy is taken for garbage or another stack. */
    STACK_SIZE_MAX = 8 << 20,
    SEARCHED_WORDS = 2048,
    TRIAL_STEPS = 3,
    /* How far below a return address the frames that were skipped may have saved the frame pointer. */
    SAVED_REGISTERS_SIZE = 1024,
};

struct registers {
    uint64_t values[UNWIND_REGISTERS + 1]; /* the last is the CFA */
    uint64_t known;
};

struct walk {
    const struct user_stack *stack;
    bool use_frame_pointers;
    unwind_visit_fn *visit;
    void *context;

    struct registers registers;
    bool interrupted; /* the program counter is the next instruction to run, and not a return address */
    bool past_copy;
};

static bool is_known(const struct registers *registers, unsigned number)
{
    return registers->known & BIT(number);
}

static void set_register(struct registers *registers, unsigned number, uint64_t value)
{
    registers->values[number] = value;
    registers->known |= BIT(number);
}

static bool read_word(struct walk *walk, uint64_t address, uint64_t *word)
{
    uint64_t into = address - walk->stack->address;
    if (into >= walk->stack->size || walk->stack->size - into < WORD) {
        walk->past_copy |= into < STACK_SIZE_MAX;
        return false;
    }
    memcpy(word, walk->stack->bytes + into, WORD);
    return true;
}

/* Pointer authentication keeps a signature in the high bits of a saved return address. */
static uint64_t without_signature(uint64_t address)
{
#if defined(__aarch64__)
    register uint64_t link __asm__("x30") = address;
    __asm__("hint #7" : "+r"(link)); /* xpaclri, which does nothing on a CPU without that feature */
    return link;
#else
    return address;
#endif
}

static bool evaluate(struct walk *walk, struct unwind_value value, uint64_t *result)
{
    if (!is_known(&walk->registers, value.base))
        return false;
    *result = walk->registers.values[value.base] + (uint64_t)value.offset;
    if (value.load && !read_word(walk, *result, result))
        return false;
    *result += (uint64_t)value.addend;
    return true;
}

/* If the rule's function has a frame record, gives its offset from the CFA. */
static bool has_frame_record(const struct unwind_rule *rule, int64_t *offset)
{
    const struct unwind_value *fp = NULL, *pc = NULL;
    for (const struct unwind_value *value = rule->saved; value < rule->saved + rule->count; value++) {
        if (value->base == UNWIND_CFA && value->load && value->target == UNWIND_FP)
            fp = value;
        if (value->base == UNWIND_CFA && value->load && value->target == UNWIND_PC)
            pc = value;
    }
    if (!fp || !pc || pc->offset != (int64_t)fp->offset + WORD || rule->signal_frame)
        return false;
    *offset = fp->offset;
#if defined(__x86_64__)
    /* Without frame pointers, %rbp is saved like any other register. */
    return rule->cfa.base == UNWIND_FP && !rule->cfa.load && rule->cfa.offset == RECORD_SIZE;
#else
    return true;
#endif
}

static bool find_cfa(struct walk *walk, const struct unwind_rule *rule, uint64_t *cfa)
{
    if (evaluate(walk, rule->cfa, cfa))
        return true;
    /* On arm64, a step by frame pointer does not tell the stack pointer, but the frame record's place does.
     */
    int64_t offset;
    if (!is_known(&walk->registers, UNWIND_FP) || !has_frame_record(rule, &offset))
        return false;
    *cfa = walk->registers.values[UNWIND_FP] - (uint64_t)offset;
    return true;
}

/* An epilogue pops registers while the unwind data still says that they are on the stack. */
static bool was_popped(const struct registers *registers, struct unwind_value value)
{
    return value.base == UNWIND_CFA && value.load && value.target != UNWIND_PC &&
           is_known(registers, UNWIND_SP) &&
           registers->values[UNWIND_CFA] + (uint64_t)value.offset < registers->values[UNWIND_SP];
}

static bool step_by_rule(struct walk *walk, const struct unwind_rule *rule)
{
    struct registers *callee = &walk->registers;
    uint64_t cfa;
    if (!find_cfa(walk, rule, &cfa))
        return false;
    /* Every frame must take up some of the stack, or damaged unwind data could repeat one for ever. */
    uint64_t least_cfa = callee->values[UNWIND_SP] + !walk->interrupted;
    if (is_known(callee, UNWIND_SP) && !rule->signal_frame && cfa < least_cfa)
        return false;
    set_register(callee, UNWIND_CFA, cfa);
    struct registers caller = *callee;
    caller.known &= ~(BIT(UNWIND_PC) | BIT(UNWIND_CFA));
    set_register(&caller, UNWIND_SP, cfa);
    for (const struct unwind_value *value = rule->saved; value < rule->saved + rule->count; value++) {
        uint64_t result;
        if (was_popped(callee, *value))
            continue;
        if (evaluate(walk, *value, &result))
            set_register(&caller, value->target, result);
        else
            caller.known &= ~BIT(value->target);
    }
    bool moved = caller.values[UNWIND_PC] != callee->values[UNWIND_PC] ||
                 caller.values[UNWIND_SP] != callee->values[UNWIND_SP];
    if (!is_known(&caller, UNWIND_PC) || !moved)
        return false;
    *callee = caller;
    walk->interrupted = rule->signal_frame;
    return true;
}

static bool step_by_frame_pointer(struct walk *walk)
{
    struct registers *registers = &walk->registers;
    uint64_t record = registers->values[UNWIND_FP], fp, pc;
    /* Go on arm64 keeps the record just below the stack pointer. */
    bool is_below_stack = is_known(registers, UNWIND_SP) && record + WORD < registers->values[UNWIND_SP];
    if (!is_known(registers, UNWIND_FP) || record % WORD || is_below_stack || !read_word(walk, record, &fp) ||
        !read_word(walk, record + WORD, &pc) || fp == record)
        return false;
    registers->known = 0;
    set_register(registers, UNWIND_FP, fp);
    set_register(registers, UNWIND_PC, pc);
#if defined(__x86_64__)
    set_register(registers, UNWIND_SP, record + RECORD_SIZE);
#endif
    walk->interrupted = false;
    return true;
}

/* Whether the frame pointer leads to the caller of a frame with this rule. */
static bool keeps_frame_pointer(const struct walk *walk, const struct unwind_rule *rule)
{
    int64_t offset;
    if (rule->method == UNWIND_GO || rule->method == UNWIND_GO_NO_FRAME || rule->method == UNWIND_PYTHON)
        return true;
    return walk->use_frame_pointers && (rule->method == UNWIND_NO_DATA ||
                                        (rule->method == UNWIND_CFI && has_frame_record(rule, &offset)));
}

/* On x86-64 the trampoline takes one word of stack, and only since Python 3.14 is that a frame pointer. */
static bool is_trampoline_without_record(const struct walk *walk, const struct unwind_rule *rule)
{
#if defined(__x86_64__)
    const uint64_t *values = walk->registers.values;
    return rule->method == UNWIND_PYTHON && values[UNWIND_FP] != values[UNWIND_SP];
#else
    (void)walk, (void)rule;
    return false;
#endif
}

static bool step(struct walk *walk, const struct unwind_rule *rule)
{
    if (rule->method == UNWIND_CFI)
        return step_by_rule(walk, rule);
    if (rule->method == UNWIND_GO_NO_FRAME && walk->interrupted) {
        struct unwind_rule entry = unwind_rule_at_entry();
        return step_by_rule(walk, &entry);
    }
    if (is_trampoline_without_record(walk, rule)) {
        struct unwind_rule trampoline = unwind_rule_at_entry();
        trampoline.cfa.offset += walk->interrupted ? 0 : WORD;
        return step_by_rule(walk, &trampoline);
    }
    return keeps_frame_pointer(walk, rule) && step_by_frame_pointer(walk);
}

/* The index in the kernel's chain of the return address in the current frame's record, or 0 if it is not
 * there. */
static size_t place_in_chain(struct walk *walk)
{
    uint64_t record = walk->stack->registers[UNWIND_FP];
    for (size_t i = 1; is_known(&walk->registers, UNWIND_FP) && i < walk->stack->chain_count; i++) {
        if (record == walk->registers.values[UNWIND_FP])
            return i;
        if (!read_word(walk, record, &record))
            break;
    }
    return 0;
}

/* Takes frames from the kernel's chain for as long as each of them keeps a frame pointer. */
static bool follow_chain(const struct walk *walk, size_t first)
{
    for (size_t i = first; i < walk->stack->chain_count; i++) {
        const struct unwind_rule *rule =
            walk->visit(walk->context, walk->stack->chain[i] - (i > 0), VISIT_FRAME).rule;
        if (!rule || !keeps_frame_pointer(walk, rule))
            return rule && rule->method == UNWIND_OUTERMOST;
    }
    return false;
}

/* Go clears the frame pointer where it switches to a stack that has no callers. */
static bool is_outermost(const struct walk *walk, const struct unwind_rule *rule)
{
    bool is_go = rule->method == UNWIND_GO || (rule->method == UNWIND_GO_NO_FRAME && !walk->interrupted);
    return rule->method == UNWIND_OUTERMOST ||
           (is_go && is_known(&walk->registers, UNWIND_FP) && !walk->registers.values[UNWIND_FP]);
}

/* A return address points after its call, which may be the last instruction of its function. */
static struct unwind_code visit_current(const struct walk *walk, enum visit_purpose purpose)
{
    return walk->visit(walk->context,
                       without_signature(walk->registers.values[UNWIND_PC]) - !walk->interrupted, purpose);
}

/* An address that an earlier call left on the stack seldom leads on to more return addresses that fit. */
static bool leads_on(struct walk trial, struct unwind_code code)
{
    for (int i = 0;
         i < TRIAL_STEPS && (code.rule->method == UNWIND_CFI || code.rule->method == UNWIND_NO_DATA); i++) {
        struct unwind_code callee = code;
        bool is_described = callee.rule->method == UNWIND_CFI;
        trial.past_copy = false;
        if (!step(&trial, callee.rule))
            return trial.past_copy && is_described;
        code = visit_current(&trial, VISIT_TRIAL);
        if (!code.rule)
            return false;
        if (trial.interrupted || code.rule->signal_frame || code.rule->method == UNWIND_OUTERMOST ||
            code.is_jit)
            return true;
        if (code.rule->call == CALL_NONE ||
            (code.rule->call == CALL_OUTSIDE && is_described && code.file == callee.file))
            return false;
    }
    return true;
}

/* The caller's frame pointer is still in its register, or else it was saved below the return address. */
static bool return_to(struct walk *walk, uint64_t slot, uint64_t word, struct unwind_code caller)
{
    struct walk next = *walk;
    next.interrupted = false;
    next.registers.known &= BIT(UNWIND_FP);
    set_register(&next.registers, UNWIND_PC, word);
    set_register(&next.registers, UNWIND_SP, slot + WORD);
    for (uint64_t saved = slot, fp; !leads_on(next, caller);) {
        do {
            saved -= WORD;
            if (slot - saved > SAVED_REGISTERS_SIZE || saved < walk->registers.values[UNWIND_SP] ||
                !read_word(walk, saved, &fp))
                return false;
        } while (fp - slot >= STACK_SIZE_MAX);
        set_register(&next.registers, UNWIND_FP, fp);
    }
    *walk = next;
    return true;
}

/* Code without unwind data cannot be checked by a trial, so its call must name the function that it called.
 */
static bool may_have_called(struct unwind_code caller, struct unwind_code callee)
{
    if (caller.rule->method == UNWIND_SEARCH)
        return callee.rule->function && caller.rule->callee == callee.rule->function &&
               caller.file == callee.file;
    return caller.rule->signal_frame ||
           (caller.rule->call != CALL_NONE &&
            (caller.rule->call != CALL_DESCRIBED || callee.rule->method != UNWIND_SEARCH));
}

enum search_result {
    SEARCH_FAILED,
    SEARCH_FOUND_RECORD,
    SEARCH_INFERRED,
};

/* Looks up the stack for the return address of a frame that nothing describes. */
static enum search_result search_caller(struct walk *walk, struct unwind_code callee)
{
    const struct registers *registers = &walk->registers;
    uint64_t slot = registers->values[UNWIND_SP], word;
    bool was_past_copy = walk->past_copy;
    for (size_t i = 0; i < SEARCHED_WORDS && is_known(registers, UNWIND_SP) && read_word(walk, slot, &word);
         i++, slot += WORD) {
        struct unwind_code caller = walk->visit(walk->context, word - 1, VISIT_TRIAL);
        if (!caller.rule)
            continue;
        /* A runtime's own stubs run in the frames of the code that it has compiled. */
        if (is_known(registers, UNWIND_FP) && slot == registers->values[UNWIND_FP] + WORD &&
            (caller.is_jit || caller.rule->call != CALL_NONE) && step_by_frame_pointer(walk))
            return SEARCH_FOUND_RECORD;
        if (may_have_called(caller, callee) && return_to(walk, slot, word, caller))
            return SEARCH_INFERRED;
    }
    walk->past_copy = was_past_copy;
    return SEARCH_FAILED;
}

/* A signal's frame or a switch of stacks has taken the stack pointer away from the copy. */
static bool is_on_other_stack(const struct walk *walk)
{
    uint64_t into = walk->registers.values[UNWIND_SP] - walk->stack->address;
    return is_known(&walk->registers, UNWIND_SP) && into > walk->stack->size &&
           (walk->interrupted || into >= STACK_SIZE_MAX);
}

static bool needs_search(const struct walk *walk, const struct unwind_rule *rule)
{
    bool has_failed = (rule->method == UNWIND_CFI && !walk->past_copy) || rule->method == UNWIND_UNSUPPORTED;
    return UNWIND_CAN_SEARCH && walk->use_frame_pointers && (rule->method == UNWIND_SEARCH || has_failed);
}

static enum unwind_result explain_end(const struct walk *walk, const struct unwind_rule *rule, size_t frames)
{
    bool is_described = rule->method == UNWIND_CFI || rule->method == UNWIND_UNSUPPORTED;
    if (frames > 1 && is_on_other_stack(walk))
        return UNWIND_OTHER_STACK;
    if (walk->past_copy)
        return is_described ? UNWIND_PAST_COPY : UNWIND_MAYBE_PAST_COPY;
    if (rule->method == UNWIND_SEARCH && walk->use_frame_pointers && frames > 1 && !rule->function)
        return UNWIND_INFERRED_END;
    return is_described ? UNWIND_UNFOLLOWED : UNWIND_TRUNCATED;
}

enum unwind_result unwind_stack(const struct user_stack *stack, bool use_frame_pointers,
                                unwind_visit_fn *visit, void *context)
{
    struct walk walk = {stack, use_frame_pointers, visit, context, .interrupted = true};
    if (!stack->registers)
        return follow_chain(&walk, 0) ? UNWIND_COMPLETE : UNWIND_TRUNCATED;
    memcpy(walk.registers.values, stack->registers, UNWIND_REGISTERS * sizeof *stack->registers);
    walk.registers.known = BIT(UNWIND_REGISTERS) - 1;
    const struct unwind_rule *rule = NULL;
    size_t frames = 0;
    for (enum search_result found = SEARCH_FOUND_RECORD; found != SEARCH_FAILED; frames++) {
        struct unwind_code code =
            visit_current(&walk, found == SEARCH_INFERRED ? VISIT_INFERRED : VISIT_FRAME);
        if (!code.rule)
            return rule && rule->method == UNWIND_CFI ? UNWIND_UNFOLLOWED : UNWIND_TRUNCATED;
        rule = code.rule;
        if (is_outermost(&walk, rule))
            return UNWIND_COMPLETE;
        walk.past_copy = false;
        found = step(&walk, rule)           ? SEARCH_FOUND_RECORD
                : needs_search(&walk, rule) ? search_caller(&walk, code)
                                            : SEARCH_FAILED;
    }
    enum unwind_result failure = explain_end(&walk, rule, frames);
    size_t place = keeps_frame_pointer(&walk, rule) ? place_in_chain(&walk) : 0;
    return place && follow_chain(&walk, place) ? UNWIND_COMPLETE : failure;
}

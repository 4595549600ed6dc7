#include "symbols/cfi_expression.h"

#include <dwarf.h>

enum {
    OPERATIONS_MAX = 32,
    CONSTANT = UINT8_MAX,
};

/* Like struct unwind_value, but its base may be CONSTANT. `sum` is added last. */
struct term {
    uint8_t base;
    bool load;
    uint64_t load_offset, sum;
};

struct evaluation {
    struct term stack[OPERATIONS_MAX];
    size_t depth;
    uint64_t address;
};

static bool push_constant(struct evaluation *evaluation, uint64_t value)
{
    evaluation->stack[evaluation->depth++] = (struct term){CONSTANT, .sum = value};
    return true;
}

static bool push_register(struct evaluation *evaluation, uint64_t number, uint64_t offset)
{
    /* Only the low bits of the program counter are ever used, and loading a file does not change those. */
    if (number == UNWIND_PC)
        return push_constant(evaluation, evaluation->address + offset);
    evaluation->stack[evaluation->depth++] = (struct term){(uint8_t)number, .sum = offset};
    return number < UNWIND_REGISTERS;
}

static bool load(struct term *term)
{
    if (term->load || term->base == CONSTANT)
        return false;
    *term = (struct term){term->base, .load = true, .load_offset = term->sum};
    return true;
}

static bool combine(uint8_t operation, struct term *left, struct term right)
{
    if (operation == DW_OP_plus && left->base == CONSTANT) {
        right.sum += left->sum;
        *left = right;
        return true;
    }
    if (right.base != CONSTANT ||
        (left->base != CONSTANT && operation != DW_OP_plus && operation != DW_OP_minus))
        return false;
    switch (operation) {
    case DW_OP_plus:
        left->sum += right.sum;
        return true;
    case DW_OP_minus:
        left->sum -= right.sum;
        return true;
    case DW_OP_and:
        left->sum &= right.sum;
        return true;
    case DW_OP_ge:
        left->sum = (int64_t)left->sum >= (int64_t)right.sum;
        return true;
    case DW_OP_shl:
        left->sum = right.sum < 64 ? left->sum << right.sum : 0;
        return true;
    default:
        return false;
    }
}

static bool apply(struct evaluation *evaluation, const Dwarf_Op *operation)
{
    struct term *stack = evaluation->stack;
    size_t depth = evaluation->depth;
    switch (operation->atom) {
    case DW_OP_lit0 ... DW_OP_lit31:
        return push_constant(evaluation, operation->atom - DW_OP_lit0);
    case DW_OP_const1u ... DW_OP_consts:
        return push_constant(evaluation, operation->number);
    case DW_OP_breg0 ... DW_OP_breg31:
        return push_register(evaluation, operation->atom - DW_OP_breg0, operation->number);
    case DW_OP_bregx:
        return push_register(evaluation, operation->number, operation->number2);
    case DW_OP_call_frame_cfa:
        stack[evaluation->depth++] = (struct term){.base = UNWIND_CFA};
        return true;
    case DW_OP_plus_uconst:
        return depth > 0 &&
               combine(DW_OP_plus, &stack[depth - 1], (struct term){CONSTANT, .sum = operation->number});
    case DW_OP_deref:
        return depth > 0 && load(&stack[depth - 1]);
    default:
        evaluation->depth--;
        return depth > 1 && combine(operation->atom, &stack[depth - 2], stack[depth - 1]);
    }
}

static bool fits(uint64_t number)
{
    return (int64_t)number >= INT32_MIN && (int64_t)number <= INT32_MAX;
}

bool cfi_expression_reduce(const Dwarf_Op *operations, size_t count, bool is_location, uint64_t address,
                           struct unwind_value *value)
{
    if (!count || count > OPERATIONS_MAX)
        return false;
    if (count == 1 && operations[0].atom == DW_OP_regx) {
        *value = (struct unwind_value){.base = (uint8_t)operations[0].number};
        return operations[0].number < UNWIND_REGISTERS;
    }
    if (operations[count - 1].atom == DW_OP_stack_value) {
        is_location = false;
        count--;
    }
    struct evaluation evaluation = {.address = address};
    for (size_t i = 0; i < count; i++)
        if (!apply(&evaluation, &operations[i]))
            return false;
    if (!evaluation.depth)
        return false;
    struct term term = evaluation.stack[evaluation.depth - 1];
    if (term.base == CONSTANT || (is_location && !load(&term)) || !fits(term.load_offset) || !fits(term.sum))
        return false;
    *value = (struct unwind_value){.base = term.base,
                                   .load = term.load,
                                   .offset = (int32_t)(term.load ? term.load_offset : term.sum),
                                   .addend = term.load ? (int32_t)term.sum : 0};
    return true;
}

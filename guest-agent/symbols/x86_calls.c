#include "symbols/x86_calls.h"

enum {
    OPCODE_PUSH_FP = 0x55,
    OPCODE_RETURN = 0xc3,
    OPCODE_CALL = 0xe8,
    OPCODE_JUMP = 0xe9,
    OPCODE_INDIRECT = 0xff,
    DIRECT_SIZE = 5,
    /* A compiler may schedule other instructions among those that set up the frame pointer. */
    PROLOGUE_SIZE = 32,
    SYMBOLS_ASKED = 256,
    FUNCTION_SIZE_MAX = 1 << 16,
};

/* The address after "push %rbp; mov %rsp,%rbp", or 0. */
static uint64_t prologue_end(const struct elf_image *image, const struct symbol *symbol)
{
    size_t size = MIN(symbol->size, (size_t)PROLOGUE_SIZE);
    const uint8_t *code = elf_image_at(image, symbol->start, size);
    const uint8_t *push = code ? memchr(code, OPCODE_PUSH_FP, size) : NULL;
    for (const uint8_t *next = push; next && next + 3 <= code + size; next++)
        if (memcmp(next, "\x48\x89\xe5", 3) == 0 || memcmp(next, "\x48\x8b\xec", 3) == 0)
            return symbol->start + (uint64_t)(next + 3 - code);
    return 0;
}

/* For code without a symbol. In a file that has unwind tables, what they leave out is written by hand. */
static bool mostly_keeps_frame_pointers(struct elf_file *file)
{
    size_t count = file->table.symbols.count, asked = 0, keeping = 0;
    for (size_t i = 0; !file->knows_frame_pointers && i < count; i += count / SYMBOLS_ASKED + 1) {
        asked++;
        keeping += prologue_end(&file->image, &file->table.symbols.items[i]) != 0;
    }
    if (!file->knows_frame_pointers)
        file->keeps_frame_pointers = asked ? 2 * keeping > asked : true;
    file->knows_frame_pointers = true;
    return file->keeps_frame_pointers;
}

void x86_infer_rule(struct elf_file *file, uint64_t address, struct unwind_rule *rule)
{
    const struct symbol *symbol = symbol_table_lookup(&file->table, address);
    bool is_known = symbol && (!symbol->unsized || file->has_symtab);
    uint64_t framed_from = is_known ? prologue_end(&file->image, symbol) : 0;
    const uint8_t *opcode = elf_image_at(&file->image, address, 1);
    bool has_frame = is_known ? framed_from && address >= framed_from : mostly_keeps_frame_pointers(file);
    if (!has_frame || (opcode && *opcode == OPCODE_RETURN))
        *rule = (struct unwind_rule){UNWIND_SEARCH, .function = is_known ? (uint32_t)symbol->start : 0};
}

static uint64_t destination(const uint8_t *instruction, uint64_t address)
{
    int32_t distance;
    memcpy(&distance, instruction + 1, sizeof distance);
    return address + DIRECT_SIZE + (uint64_t)distance;
}

/* The function at that address. Its size is 0 if it is a PLT stub or has no unwind data. */
static struct elf_segment described_function(struct elf_file *file, uint64_t address)
{
    struct elf_segment function = elf_image_function_before(&file->image, address);
    if (plt_contains(&file->plt, address))
        return (struct elf_segment){0};
    if (address - function.address < function.size)
        return function;
    struct unwind_rule rule;
    const struct symbol *symbol = symbol_table_lookup(&file->table, address);
    if (symbol && cfi_find(&file->cfi, &file->image, &file->debug, address, &rule))
        return (struct elf_segment){.address = symbol->start, .size = symbol->size};
    return (struct elf_segment){0};
}

/* Whether it seems to end with a jump to such code, in place of a call and a return. */
static bool jumps_out(struct elf_file *file, struct elf_segment function)
{
    size_t size = MIN(function.size, (size_t)FUNCTION_SIZE_MAX);
    const uint8_t *code = elf_image_at(&file->image, function.address, size);
    for (size_t at = 0; code && at + DIRECT_SIZE <= size; at++) {
        uint64_t target = code[at] == OPCODE_JUMP ? destination(code + at, function.address + at) : 0;
        if (target && target - function.address >= function.size &&
            target - file->image.code.address < file->image.code.size &&
            !described_function(file, target).size)
            return true;
    }
    return false;
}

/* Of "call *OPERAND", from its ModRM and SIB bytes. */
static size_t indirect_size(const uint8_t *instruction, size_t most)
{
    unsigned mode = instruction[1] >> 6, base = instruction[1] & 7;
    bool has_index = mode != 3 && base == 4;
    base = has_index && most > 2 ? instruction[2] & 7U : base;
    return 2U + has_index + (mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0);
}

static bool follows_indirect_call(const struct elf_image *image, uint64_t end)
{
    for (size_t size = 2; size <= 7; size++) {
        const uint8_t *code = elf_image_at(image, end - size, size);
        if (code && code[0] == OPCODE_INDIRECT && (code[1] >> 3 & 7) == 2 &&
            indirect_size(code, size) == size)
            return true;
    }
    return false;
}

void x86_describe_call(struct elf_file *file, uint64_t address, struct unwind_rule *rule)
{
    uint64_t start = address + 1 - DIRECT_SIZE;
    const uint8_t *code = elf_image_at(&file->image, start, DIRECT_SIZE);
    uint64_t target = code && code[0] == OPCODE_CALL ? destination(code, start) : 0;
    if (!target || !elf_image_at(&file->image, target, 1)) {
        rule->call = follows_indirect_call(&file->image, address + 1) ? CALL_ANYWHERE : CALL_NONE;
        return;
    }
    struct elf_segment callee = described_function(file, target);
    /* A library may call its own functions through its PLT. */
    bool may_stay = plt_contains(&file->plt, target) && !file->image.entry;
    if (callee.size)
        rule->call = jumps_out(file, callee) ? CALL_ANYWHERE : CALL_DESCRIBED;
    else
        rule->call = may_stay ? CALL_ANYWHERE : CALL_OUTSIDE;
    rule->callee = rule->method == UNWIND_SEARCH ? (uint32_t)target : 0;
}

bool x86_starts_context(const struct elf_image *image, uint64_t address)
{
    /* mov %rbx,%rsp; mov (%rsp),%rdi */
    static const uint8_t start[] = {0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24},
                         end_branch[] = {0xf3, 0x0f, 0x1e, 0xfa};
    const uint8_t *code = elf_image_at(image, address + 1, sizeof end_branch + sizeof start);
    return code && memcmp(code + (memcmp(code, end_branch, sizeof end_branch) ? 0 : sizeof end_branch), start,
                          sizeof start) == 0;
}

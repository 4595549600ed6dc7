#include "symbols/cfi.h"

#include "base/clock.h"
#include "base/scope.h"
#include "symbols/cfi_expression.h"

enum {
    DEBUG_FRAME_SIZE_MAX = 32 << 20,
    /* A lookup takes microseconds, but the first may have to index the whole section. */
    FILE_CPU_MS = 1000,
    LOOKUP_CPU_MS = 2,
};

void cfi_deinit(struct cfi *cfi)
{
    dwarf_cfi_end(cfi->eh_frame);
    dwarf_excerpt_close(&cfi->excerpt);
    *cfi = (struct cfi){0};
}

static void open_debug_frame(struct cfi *cfi, const struct elf_image *image, const struct elf_image *debug)
{
    cfi->tried_debug_frame = true;
    static const char *const name = ".debug_frame";
    if (!elf_image_section(image, name).bytes)
        image = debug;
    if (!image->is_native || !elf_image_section(image, name).bytes)
        return;
    cfi->refused = !dwarf_excerpt_open(&cfi->excerpt, image, &name, 1, DEBUG_FRAME_SIZE_MAX);
    cfi->debug_frame = dwarf_getcfi(cfi->excerpt.dwarf);
}

enum register_rule {
    REGISTER_UNCHANGED,
    REGISTER_UNDEFINED,
    REGISTER_SAVED,
    REGISTER_UNSUPPORTED,
};

static enum register_rule read_register(Dwarf_Frame *frame, int number, uint64_t address,
                                        struct unwind_value *value)
{
    Dwarf_Op storage[3], *operations;
    size_t count;
    if (dwarf_frame_register(frame, number, storage, &operations, &count) < 0)
        return REGISTER_UNSUPPORTED;
    if (!count)
        return operations ? REGISTER_UNDEFINED : REGISTER_UNCHANGED;
    return cfi_expression_reduce(operations, count, true, address, value) ? REGISTER_SAVED
                                                                          : REGISTER_UNSUPPORTED;
}

static enum unwind_method read_frame(Dwarf_Frame *frame, uint64_t address, struct unwind_rule *rule)
{
    bool signal_frame;
    int return_column = dwarf_frame_info(frame, NULL, NULL, &signal_frame);
    if (return_column < 0 || return_column >= UNWIND_REGISTERS)
        return UNWIND_UNSUPPORTED;
    struct unwind_value value = {.base = (uint8_t)return_column};
    enum register_rule found = read_register(frame, return_column, address, &value);
    if (found == REGISTER_UNDEFINED)
        return UNWIND_OUTERMOST;
    Dwarf_Op *operations;
    size_t count;
    if (found == REGISTER_UNSUPPORTED || value.base == UNWIND_PC ||
        dwarf_frame_cfa(frame, &operations, &count) < 0 ||
        !cfi_expression_reduce(operations, count, false, address, &rule->cfa) || rule->cfa.base == UNWIND_CFA)
        return UNWIND_UNSUPPORTED;
    rule->signal_frame = signal_frame;
    value.target = UNWIND_PC;
    rule->saved[rule->count++] = value;
    /* libdw calls some registers that a function leaves alone undefined, so those count as unchanged too. */
    for (int number = 0; number < UNWIND_PC; number++) {
        if (read_register(frame, number, address, &value) != REGISTER_SAVED ||
            (number == UNWIND_SP && value.base == UNWIND_CFA && !value.load && !value.offset))
            continue;
        value.target = (uint8_t)number;
        rule->saved[rule->count++] = value;
    }
    return UNWIND_CFI;
}

static bool find_in(Dwarf_CFI *section, uint64_t address, struct unwind_rule *rule)
{
    AUTO_FREE Dwarf_Frame *frame = NULL;
    if (!section || dwarf_cfi_addrframe(section, address, &frame) < 0)
        return false;
    *rule = (struct unwind_rule){0};
    enum unwind_method method = read_frame(frame, address, rule);
    if (method != UNWIND_CFI)
        *rule = (struct unwind_rule){0};
    rule->method = (uint8_t)method;
    return true;
}

bool cfi_find(struct cfi *cfi, const struct elf_image *image, const struct elf_image *debug, uint64_t address,
              struct unwind_rule *rule)
{
    if (cfi->refused)
        return false;
    uint64_t start_ns = clock_thread_cpu_ns();
    if (!cfi->tried_eh_frame)
        cfi->eh_frame = dwarf_getcfi_elf(image->elf);
    cfi->tried_eh_frame = true;
    bool found = find_in(cfi->eh_frame, address, rule);
    if (!found && !cfi->tried_debug_frame)
        open_debug_frame(cfi, image, debug);
    found = found || find_in(cfi->debug_frame, address, rule);
    cfi->spent_ns += clock_thread_cpu_ns() - start_ns;
    cfi->refused |= cfi->spent_ns > (FILE_CPU_MS + ++cfi->lookups * LOOKUP_CPU_MS) * NS_PER_MS;
    return found;
}

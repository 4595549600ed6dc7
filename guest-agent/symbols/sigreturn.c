#include "symbols/sigreturn.h"

#include <signal.h>

#if defined(__x86_64__)
/* mov $15, %rax; syscall */
static const uint8_t code[] = {0x48, 0xc7, 0xc0, 0x0f, 0x00, 0x00, 0x00, 0x0f, 0x05};
#define SECOND_INSTRUCTION 7

/* The handler's return has left the stack pointer at a ucontext_t. */
static size_t saved_at(unsigned number)
{
    static const uint8_t places[UNWIND_REGISTERS] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                                     REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                                     REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
    return offsetof(ucontext_t, uc_mcontext.gregs) + places[number] * sizeof(greg_t);
}
#else
/* mov x8, #139; svc #0 */
static const uint8_t code[] = {0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4};
#define SECOND_INSTRUCTION 4

/* The stack pointer is at a siginfo_t, which a ucontext_t follows. Its sp and pc come right after x30. */
static size_t saved_at(unsigned number)
{
    return sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext.regs) + number * sizeof(uint64_t);
}
#endif

bool sigreturn_find(const struct elf_image *image, uint64_t address, uint64_t *start)
{
    const uint64_t candidates[] = {address + 1, address, address - SECOND_INSTRUCTION, address - sizeof code};
    for (size_t i = 0; image->is_native && i < ARRAY_COUNT(candidates); i++) {
        const uint8_t *bytes = elf_image_at(image, candidates[i], sizeof code);
        if (bytes && memcmp(bytes, code, sizeof code) == 0) {
            *start = candidates[i];
            return true;
        }
    }
    return false;
}

void sigreturn_rule(struct unwind_rule *rule)
{
    *rule = (struct unwind_rule){UNWIND_CFI, .signal_frame = true, .cfa = {.base = UNWIND_SP}};
    for (unsigned number = 0; number < UNWIND_REGISTERS; number++)
        rule->saved[rule->count++] = (struct unwind_value){(uint8_t)number, UNWIND_CFA, .load = true,
                                                           .offset = (int32_t)saved_at(number)};
}

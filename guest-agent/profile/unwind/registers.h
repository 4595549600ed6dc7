/* Puts a thread's user-mode registers, as the kernel reports them, in the order of the unwind rules. */
#pragma once

#include "symbols/unwind_rule.h"

#if defined(__x86_64__)
/* For sample_regs_user: ax to ip, and r8 to r15. */
#define REGISTERS_SAMPLED UINT64_C(0xff01ff)
/* How much of the kernel's struct pt_regs has them. */
#define REGISTERS_SAVED_WORDS 21
#else
#define REGISTERS_SAMPLED ((UINT64_C(1) << UNWIND_REGISTERS) - 1)
#define REGISTERS_SAVED_WORDS UNWIND_REGISTERS
#endif

void registers_from_sample(uint64_t registers[UNWIND_REGISTERS], const uint64_t *sampled);
void registers_from_pt_regs(uint64_t registers[UNWIND_REGISTERS], const uint64_t *saved);

/* A known number of user-mode instructions. */
#pragma once

#include <stdint.h>

static inline void execute_instructions(uint64_t count)
{
#if defined(__x86_64__)
    uint64_t turns = count < 2 ? 1 : count / 2;
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#else
    /* The lab's emulator pays for each branch, and hardly at all for the instructions in between. */
    uint64_t long_turns = count / 64, turns = count % 64 < 2 ? 1 : count % 64 / 2, sum = 0;
    if (long_turns)
        __asm__ volatile("1: .rept 62; add %1, %1, #1; .endr; subs %0, %0, #1; b.ne 1b"
                         : "+r"(long_turns), "+r"(sum)
                         :
                         : "cc");
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
#endif
}

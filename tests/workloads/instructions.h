/* A known number of user-mode instructions. */
#pragma once

#include <stdint.h>

static inline void execute_instructions(uint64_t count)
{
    uint64_t turns = count < 2 ? 1 : count / 2;

#if defined(__x86_64__)
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#else
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
#endif
}

#include "profile/unwind/registers.h"

#if defined(__x86_64__)
/* Where the kernel has rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15, and rip. */
static const uint8_t in_sample[UNWIND_REGISTERS] = {0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8};
static const uint8_t in_pt_regs[UNWIND_REGISTERS] = {10, 12, 11, 5, 13, 14, 4, 19, 9,
                                                     8,  7,  6,  3, 2,  1,  0, 16};
#define PLACE(places, number) (places)[number]
#else
#define PLACE(places, number) (number)
#endif

void registers_from_sample(uint64_t registers[UNWIND_REGISTERS], const uint64_t *sampled)
{
    for (size_t i = 0; i < UNWIND_REGISTERS; i++)
        registers[i] = sampled[PLACE(in_sample, i)];
}

void registers_from_pt_regs(uint64_t registers[UNWIND_REGISTERS], const uint64_t *saved)
{
    for (size_t i = 0; i < UNWIND_REGISTERS; i++)
        registers[i] = saved[PLACE(in_pt_regs, i)];
}

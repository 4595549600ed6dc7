/* loop COUNT|forever [--wait]: executes COUNT instructions in user mode (see rounds.h). */
#include "rounds.h"

static void execute_instructions(uint64_t count)
{
    uint64_t turns = count < 2 ? 1 : count / 2;

#if defined(__x86_64__)
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#else
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(turns) : : "cc");
#endif
}

int main(int argc, char **argv)
{
    return rounds_main(argc, argv, execute_instructions);
}

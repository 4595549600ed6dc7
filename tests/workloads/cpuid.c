/*
 * cpuid COUNT|forever [--wait]: executes cpuid COUNT times, each an exit in a guest (see rounds.h).
 * Before "done" it prints how long that took, as "elapsed_ns N". x86-64 only.
 */
#include <stdio.h>

#if defined(__x86_64__)

#include "rounds.h"

static void execute_cpuid(uint64_t count)
{
    long long start = rounds_now_ns();

    for (uint64_t i = 0; i < count; i++) {
        unsigned leaf = 0;
        __asm__ volatile("cpuid" : "+a"(leaf) : : "rbx", "rcx", "rdx");
    }
    printf("elapsed_ns %lld\n", rounds_now_ns() - start);
}

int main(int argc, char **argv)
{
    return rounds_main(argc, argv, execute_cpuid);
}

#else

int main(void)
{
    fputs("cpuid: only x86-64 has this instruction\n", stderr);
    return 1;
}

#endif

/*
 * cpuid COUNT|forever [--wait]: executes cpuid COUNT times, each an exit in a guest (see rounds.h).
 * Before "done" it prints how long that took, as "elapsed_ns N". x86-64 only.
 */
#include <stdio.h>

#if defined(__x86_64__)

#include <inttypes.h>
#include <time.h>

#include "rounds.h"

static int64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void execute_cpuid(uint64_t count)
{
    int64_t start = now_ns();

    for (uint64_t i = 0; i < count; i++) {
        unsigned leaf = 0;
        __asm__ volatile("cpuid" : "+a"(leaf) : : "rbx", "rcx", "rdx");
    }
    printf("elapsed_ns %" PRId64 "\n", now_ns() - start);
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

#include "probe/workload.h"

#include <stdalign.h>

enum {
    RANDOM_BRANCHES = 50000,
    LINE_SIZE = 128, /* two cache lines on most CPUs, which fetch them in pairs */
    WALK_LINES = 512,
    WALK_PASSES = 8,
};

/* In assembly, so that no compiler or sanitizer changes the number of instructions. */
static uint64_t run_loop(void)
{
    uint64_t left = WORKLOAD_LOOP_ROUNDS;
#if defined(__x86_64__)
    __asm__ volatile("1: dec %0\n jnz 1b" : "+r"(left) : : "cc");
#elif defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, #1\n b.ne 1b" : "+r"(left) : : "cc");
#else
#error "vmperf runs on x86-64 and arm64"
#endif
    return WORKLOAD_LOOP_ROUNDS;
}

static uint64_t run_random_branches(void)
{
    uint64_t bits = UINT64_C(0x9e3779b97f4a7c15);
    for (int i = 0; i < RANDOM_BRANCHES; i++) {
        bits ^= bits << 13;
        bits ^= bits >> 7;
        bits ^= bits << 17;
        /* The statement keeps the compiler from making the branch a conditional move. */
        if (bits & 1)
            __asm__ volatile("nop");
    }
    return RANDOM_BRANCHES;
}

static void flush_line(const volatile void *line)
{
#if defined(__x86_64__)
    __asm__ volatile("clflush (%0)\n mfence" : : "r"(line) : "memory");
#else
    __asm__ volatile("dc civac, %0\n dsb sy" : : "r"(line) : "memory");
#endif
}

/*
 * Exceeding the largest cache would take hundreds of megabytes. Flushing 64 KiB causes misses just as
 * reliably. Each load yields the next address, in an order without a stride that could be prefetched.
 */
static uint64_t run_cache_walk(void)
{
    volatile struct {
        alignas(LINE_SIZE) uint32_t next;
    } lines[WALK_LINES];
    for (uint32_t i = 0; i < WALK_LINES; i++)
        lines[i].next = (i * 141 + 77) % WALK_LINES; /* a full-period congruential generator */

    uint32_t at = 0;
    for (int pass = 0; pass < WALK_PASSES; pass++) {
        for (int i = 0; i < WALK_LINES; i++)
            flush_line(&lines[i]);
        for (int i = 0; i < WALK_LINES; i++)
            at = lines[at].next;
    }
    return WALK_LINES * WALK_PASSES;
}

uint64_t workload_run(enum event_kind kind)
{
    switch (kind) {
    case KIND_BRANCH_MISSES:
        return run_random_branches();
    case KIND_CACHE:
        return run_cache_walk();
    default:
        return run_loop();
    }
}

/*
 * Built without frame pointers. Two callers share their hot functions, which are in the C library and in a
 * callback: audit has 75% of the time, and render 25%. A round is 4 * COUNT sorts, and prints
 * "elapsed_ns N" (see rounds.h).
 */
#include <time.h>

#include "rounds.h"

enum {
    KEYS = 200,
    TURNS = 128,
};

static volatile int sink;

static int compare_keys(const void *left, const void *right)
{
    return strcmp(left, right);
}

static __attribute__((noinline)) void digest(uint64_t count)
{
    char keys[KEYS][4] = {{0}};
    for (; count > 0; count--) {
        for (unsigned i = 0; i < KEYS; i++)
            keys[i][0] = (char)(1 + i * 37 % 101);
        qsort(keys, KEYS, sizeof *keys, compare_keys);
    }
}

/* What follows a call keeps it from becoming a jump, which would leave no frame. */
static __attribute__((noinline)) void audit(uint64_t count)
{
    digest(3 * count);
    sink = 1;
}

static __attribute__((noinline)) void render(uint64_t count)
{
    digest(count);
    sink = 2;
}

static void serve(uint64_t count)
{
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int turn = 0; turn < TURNS; turn++) {
        audit(count / TURNS);
        render(count / TURNS);
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("elapsed_ns %lld\n", (end.tv_sec - start.tv_sec) * 1000000000LL + end.tv_nsec - start.tv_nsec);
}

int main(int argc, char **argv)
{
    return rounds_main(argc, argv, serve);
}

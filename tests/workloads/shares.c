/* Spends 75% of its time in three_quarters and 25% in one_quarter. A round is COUNT turns of a loop. */
#include "rounds.h"

enum {
    /* The two take short turns, so that a change in the machine's speed hits both alike. */
    TURNS = 256,
    FOREVER_SLICE = 3000000,
};

/* A callee that needs no stack gets no frame from gcc, and its caller would be missing from the chain. */
#define SPIN(count, step)                                                                                    \
    volatile uint64_t result;                                                                                \
    uint64_t value = 1;                                                                                      \
    for (uint64_t i = 0; i < (count); i++) {                                                                 \
        value = value * value + (step);                                                                      \
        __asm__ volatile("" : "+r"(value));                                                                  \
    }                                                                                                        \
    result = value;                                                                                          \
    (void)result;                                                                                            \
    __asm__ volatile("" : : "r"(__builtin_frame_address(0)))

static __attribute__((noinline, aligned(64))) void three_quarters(uint64_t count)
{
    SPIN(count, 3);
}

static __attribute__((noinline, aligned(64))) void one_quarter(uint64_t count)
{
    SPIN(count, 5);
}

static __attribute__((noinline)) void take_turns(uint64_t count)
{
    bool forever = count == UINT64_MAX;
    uint64_t slice = forever ? FOREVER_SLICE : count / TURNS / 4;
    for (uint64_t turn = 0; forever || turn < TURNS; turn++) {
        /* From a half to one and a half of the mean, so that no sampling period can fall in step. */
        uint64_t length = slice / 2 + slice * (turn * 97 % TURNS) / (TURNS - 1);
        three_quarters(3 * length);
        one_quarter(length);
    }
}

int main(int argc, char **argv)
{
    return rounds_main(argc, argv, take_turns);
}

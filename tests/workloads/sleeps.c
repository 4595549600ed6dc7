/*
 * Built without frame pointers. Sleeps for 30 ms in long_sleep and for 10 ms in short_sleep, COUNT times a
 * round (see rounds.h), and prints "elapsed_us N".
 */
#include <unistd.h>

#include "rounds.h"

static volatile int sink;

static __attribute__((noinline)) void long_sleep(void)
{
    sink = usleep(30000);
}

static __attribute__((noinline)) void short_sleep(void)
{
    sink = usleep(10000);
}

static __attribute__((noinline)) void sleep_in_turns(uint64_t count)
{
    long long start_ns = rounds_now_ns();
    for (; count > 0; count--) {
        long_sleep();
        short_sleep();
    }
    printf("elapsed_us %lld\n", (rounds_now_ns() - start_ns) / 1000);
}

int main(int argc, char **argv)
{
    return rounds_main(argc, argv, sleep_in_turns);
}

/*
 * Built without frame pointers. Spends COUNT milliseconds of CPU time a round (see rounds.h) in each of three
 * places that are hard to unwind from: the vDSO, a signal handler, and another thread's frame of variable
 * size.
 */
#include <alloca.h>
#include <pthread.h>
#include <time.h>

#include "rounds.h"

static volatile uint64_t milliseconds, sink;

static uint64_t used_ms(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * 1000 + (uint64_t)used.tv_nsec / 1000000;
}

#define REPEAT(statement)                                                                                    \
    for (uint64_t end = used_ms() + milliseconds; used_ms() < end;)                                          \
        for (int i = 0; i < 20000; i++)                                                                      \
    statement

static __attribute__((noinline)) void read_clock(void)
{
    struct timespec now;
    REPEAT(clock_gettime(CLOCK_MONOTONIC_COARSE, &now));
}

static void handle_signal(int number)
{
    REPEAT(sink += (uint64_t)number);
}

static __attribute__((noinline)) void interrupt_self(void)
{
    signal(SIGUSR2, handle_signal);
    raise(SIGUSR2);
    sink = 0;
}

static void *run_thread(void *unused)
{
    pthread_setname_np(pthread_self(), "helper");
    volatile char *room = alloca(64 + milliseconds % 512);
    REPEAT(room[0] = (char)i);
    return unused;
}

static void take_detours(uint64_t count)
{
    pthread_t thread;
    milliseconds = count;
    read_clock();
    interrupt_self();
    if (pthread_create(&thread, NULL, run_thread, NULL) || pthread_join(thread, NULL))
        abort();
}

int main(int argc, char **argv)
{
    return rounds_main(argc, argv, take_detours);
}

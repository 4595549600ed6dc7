/*
 * Simulated time for a unit test. It replaces the C library's clock and epoll calls, so that the project's
 * code and libuv run unchanged: whenever the loop would sleep, the clock jumps to the end of that sleep.
 * Include it in one file.
 */
#pragma once

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"

static uint64_t simulated_ns = 1000 * NS_PER_SECOND;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved ones */
int clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE && clock != CLOCK_REALTIME)
        return (int)syscall(SYS_clock_gettime, clock, time);
    *time = (struct timespec){(time_t)(simulated_ns / NS_PER_SECOND), (long)(simulated_ns % NS_PER_SECOND)};
    return 0;
}

int epoll_pwait(int fd, struct epoll_event *events, int most, int timeout_ms, const sigset_t *mask)
{
    int ready = (int)syscall(SYS_epoll_pwait, fd, events, most, 0, mask, _NSIG / 8);
    if (ready == 0 && timeout_ms < 0) {
        fputs("the loop would wait for ever\n", stderr);
        abort();
    }
    if (ready == 0)
        simulated_ns += (uint64_t)timeout_ms * NS_PER_MS;
    return ready;
}

int epoll_wait(int fd, struct epoll_event *events, int most, int timeout_ms)
{
    return epoll_pwait(fd, events, most, timeout_ms, NULL);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

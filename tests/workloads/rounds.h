/*
 * The command line of workloads that do a known amount of work: PROGRAM COUNT|forever [--wait]
 *
 * A round does COUNT units and prints "done". Without --wait there is one round. With it the program prints
 * "ready" and does a round for each SIGUSR1, so that a test can attach first. "forever" prints "ready" too.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static inline long long rounds_now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline void rounds_say(const char *line)
{
    puts(line);
    fflush(stdout);
}

/* Returns 0 for anything but a positive number or "forever". */
static inline uint64_t rounds_parse_count(const char *text)
{
    if (strcmp(text, "forever") == 0)
        return UINT64_MAX;
    char *end;
    uint64_t count = strtoull(text, &end, 10);
    return *end || *text == '-' ? 0 : count;
}

static inline int rounds_main(int argc, char **argv, void (*work)(uint64_t count))
{
    bool wait = argc == 3 && strcmp(argv[2], "--wait") == 0;
    uint64_t count = argc == 2 || wait ? rounds_parse_count(argv[1]) : 0;
    if (count == 0) {
        fprintf(stderr, "usage: %s COUNT|forever [--wait]\n", argv[0]);
        return 2;
    }

    sigset_t start;
    sigemptyset(&start);
    sigaddset(&start, SIGUSR1);
    sigprocmask(SIG_BLOCK, &start, NULL);
    if (wait || count == UINT64_MAX)
        rounds_say("ready");
    for (;;) {
        while (wait && sigwaitinfo(&start, NULL) < 0)
            continue;
        work(count);
        rounds_say("done");
        if (!wait)
            return 0;
    }
}

/*
 * switches COUNT [--wait]: on one CPU, hands over to a process named "partner" and back COUNT times a round,
 * and prints "elapsed_ns N" (see rounds.h).
 */
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "rounds.h"

static int there[2], back[2];

static void hand_over(uint64_t count)
{
    long long start = rounds_now_ns();
    for (char byte = 0; count > 0; count--)
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
            abort();
    printf("elapsed_ns %lld\n", rounds_now_ns() - start);
}

int main(int argc, char **argv)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) < 0 || pipe(there) < 0 || pipe(back) < 0)
        abort();
    if (fork() == 0) {
        prctl(PR_SET_NAME, "partner");
        close(there[1]);
        for (char byte = 0; write(back[1], &byte, 1) == 1 && read(there[0], &byte, 1) == 1;)
            continue;
        _exit(0);
    }
    char renamed;
    return read(back[0], &renamed, 1) == 1 ? rounds_main(argc, argv, hand_over) : 1;
}

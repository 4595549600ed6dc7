/*
 * crowd PROCESSES THREADS AWAKE: that many processes of that many threads each. In the first AWAKE of the
 * processes every thread wakes 20 times a second; the rest sleep. Prints "ready" and the pids.
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static void *live(void *awake)
{
    while (awake)
        usleep(50000);
    pause();
    return NULL;
}

static void make_threads(long count, void *awake)
{
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    for (pthread_t thread; count > 1; count--)
        if (pthread_create(&thread, &small, live, awake) != 0)
            abort();
}

int main(int argc, char **argv)
{
    int made[2];
    if (argc != 4 || pipe(made) < 0) {
        fprintf(stderr, "usage: %s PROCESSES THREADS AWAKE\n", argv[0]);
        return 2;
    }
    long processes = strtol(argv[1], NULL, 10), threads = strtol(argv[2], NULL, 10);
    long awake = strtol(argv[3], NULL, 10);
    printf("ready %d", getpid());
    for (long i = 1; i < processes; i++) {
        pid_t child = fork();
        char byte;
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            make_threads(threads, i < awake ? argv : NULL);
            if (write(made[1], "", 1) == 1)
                live(i < awake ? argv : NULL);
            _exit(0);
        }
        if (child < 0 || read(made[0], &byte, 1) != 1)
            abort();
        printf(" %d", child);
    }
    make_threads(threads, awake > 0 ? argv : NULL);
    puts("");
    fflush(stdout);
    live(awake > 0 ? argv : NULL);
    return 0;
}

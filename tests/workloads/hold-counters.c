/*
 * hold-counters CYCLES INSTRUCTIONS [--flexible]: holds that many of each event on every CPU, as a monitoring
 * agent does, pinned unless told otherwise; prints "ready" and sleeps until it is killed.
 */
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int hold(unsigned config, long count, int pinned)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_HARDWARE, .size = sizeof attr, .config = config, .pinned = pinned};
    for (long cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN); cpu++)
        for (long i = 0; i < count; i++)
            if (syscall(SYS_perf_event_open, &attr, -1, cpu, -1, 0) < 0)
                return -1;
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 3 && (argc != 4 || strcmp(argv[3], "--flexible") != 0)) {
        fputs("usage: hold-counters CYCLES INSTRUCTIONS [--flexible]\n", stderr);
        return 2;
    }
    if (hold(PERF_COUNT_HW_CPU_CYCLES, strtol(argv[1], NULL, 10), argc == 3) < 0 ||
        hold(PERF_COUNT_HW_INSTRUCTIONS, strtol(argv[2], NULL, 10), argc == 3) < 0) {
        perror("perf_event_open");
        return 1;
    }
    puts("ready");
    fflush(stdout);
    for (;;)
        pause();
}

/*
 * device-reads COUNT|forever [--wait]: in a guest, as root. Has the kernel read a status register of the
 * serial console COUNT times a round, which on x86 is port 0x3fe, and prints "elapsed_ns N" (see rounds.h).
 * With SWEEP in its environment, it reads up to 4,096 different addresses at which an x86 guest has no
 * device.
 */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "rounds.h"

#define NO_DEVICE 0xfed40000
enum {
    PAGE = 4096
};

static void poll_console(uint64_t count)
{
    int fd = open("/dev/console", O_RDONLY | O_NOCTTY), lines;
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);

    for (; count > 0; count--)
        if (ioctl(fd, TIOCMGET, &lines) < 0)
            abort();
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("elapsed_ns %lld\n", (end.tv_sec - start.tv_sec) * 1000000000LL + end.tv_nsec - start.tv_nsec);
    close(fd);
}

static void sweep(uint64_t count)
{
    const volatile char *page =
        mmap(NULL, PAGE, PROT_READ, MAP_SHARED, open("/dev/mem", O_RDONLY | O_SYNC), NO_DEVICE);
    if (page == MAP_FAILED)
        abort();
    for (; count > 0; count--)
        (void)page[count % PAGE];
}

int main(int argc, char **argv)
{
    return rounds_main(argc, argv, getenv("SWEEP") ? sweep : poll_console);
}

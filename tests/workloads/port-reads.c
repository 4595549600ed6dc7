/*
 * port-reads COUNT|forever [--wait]: in an x86 guest, as root. Reads the serial port's status register COUNT
 * times a round, as a driver that polls does (see rounds.h). With SWEEP in its environment, it reads COUNT
 * different ports that no device has.
 */
#include <stdio.h>

#if defined(__x86_64__)

#include <stdbool.h>
#include <sys/io.h>

#include "rounds.h"

enum {
    LINE_STATUS = 0x3fd,
    UNUSED = 0x4000
};

static void poll_port(uint64_t count)
{
    bool sweeps = getenv("SWEEP");
    if (ioperm(0, 0x10000, 1) < 0)
        abort();
    for (; count > 0; count--)
        inb(sweeps ? UNUSED + count % UNUSED : LINE_STATUS);
}

int main(int argc, char **argv)
{
    return rounds_main(argc, argv, poll_port);
}

#else

int main(void)
{
    fputs("port-reads: only x86 has I/O ports\n", stderr);
    return 2;
}

#endif

/* steady RATE: prints "ready", then takes RATE page faults a second. It makes up for any time that it is held
 * up. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static double now_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    double rate = argc == 2 ? strtod(argv[1], NULL) : 0;
    char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (rate <= 0 || page == MAP_FAILED) {
        fprintf(stderr, "usage: %s RATE\n", argv[0]);
        return 2;
    }
    puts("ready");
    fflush(stdout);

    double start = now_seconds();
    for (uint64_t faults = 0;; usleep(5000)) {
        for (; (double)faults < (now_seconds() - start) * rate; faults++) {
            madvise(page, 1, MADV_DONTNEED);
            *(volatile char *)page = 1;
        }
    }
}

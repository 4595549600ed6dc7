/* hold-memory MEGABYTES: locks that much memory, prints "ready", and sleeps until it is killed. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    size_t size = argc == 2 ? strtoul(argv[1], NULL, 10) << 20 : 0;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || mlock(memory, size) < 0) {
        perror("hold-memory");
        return 1;
    }
    puts("ready");
    fflush(stdout);
    for (;;)
        pause();
}

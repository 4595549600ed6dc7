/* Page faults in known numbers. */
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Causes exactly `count` faults in user mode, in little memory. */
static inline void pages_touch(uint64_t count)
{
    enum {
        BATCH = 256
    };
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    while (count > 0) {
        size_t pages = count < BATCH ? count : BATCH;
        char *memory = mmap(NULL, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED)
            abort();
        madvise(memory, pages * page, MADV_NOHUGEPAGE);
        for (size_t i = 0; i < pages; i++)
            ((volatile char *)memory)[i * page] = 1;
        munmap(memory, pages * page);
        count -= pages;
    }
}

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"

int memory_exhausted_status;

static void *checked(void *pointer)
{
    if (!pointer && memory_exhausted_status)
        _exit(memory_exhausted_status);
    if (!pointer) {
        log_message("out of memory");
        abort();
    }
    return pointer;
}

void *memory_allocate(size_t count, size_t size)
{
    return checked(calloc(count ? count : 1, size ? size : 1));
}

void *memory_resize(void *pointer, size_t count, size_t size)
{
    return checked(reallocarray(pointer, count ? count : 1, size ? size : 1));
}

void *memory_copy(const void *source, size_t size)
{
    void *copy = memory_allocate(size, 1);
    if (size)
        memcpy(copy, source, size);
    return copy;
}

char *memory_copy_string(const char *text)
{
    return checked(strdup(text));
}

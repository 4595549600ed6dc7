/* Scope guards: a local declared with one is released when it goes out of scope. errno is kept. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static inline void scope_free(void *pointer)
{
    free(*(void **)pointer);
}

static inline void scope_close(const int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    errno = saved;
}

static inline void scope_fclose(FILE **file)
{
    int saved = errno;
    if (*file)
        fclose(*file);
    errno = saved;
}

static inline void scope_closedir(DIR **directory)
{
    int saved = errno;
    if (*directory)
        closedir(*directory);
    errno = saved;
}

#define AUTO_FREE __attribute__((cleanup(scope_free)))
#define AUTO_CLOSE __attribute__((cleanup(scope_close)))
#define AUTO_FCLOSE __attribute__((cleanup(scope_fclose)))
#define AUTO_CLOSEDIR __attribute__((cleanup(scope_closedir)))

/* Takes a descriptor away from its guard. */
static inline int scope_take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

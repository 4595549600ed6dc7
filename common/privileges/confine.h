/* Confining a process: another user, a limit on its heap, and a seccomp filter. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/*
 * Gives up every capability and, if the process is root's, becomes the user and group nobody. Root without
 * CAP_SETUID or CAP_SETGID keeps its ids, and `*kept` then names what it has kept; otherwise it is NULL.
 */
int confine_user(const char **kept, struct error *error);

/* For a process that parses hostile input: no core dump, no tracing by its user, and at most this much heap.
 */
void confine_memory(size_t heap_size);

/*
 * From now on, this thread and those that it creates get EPERM from all system calls but these and the ones
 * that allocate memory, tell the time or exit. `calls` has their names, separated by spaces. A name that this
 * architecture lacks is ignored.
 */
int confine_system_calls(const char *calls, struct error *error);

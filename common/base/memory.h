/* Allocation that does not fail: every size is bounded before it gets here, so running out ends the program.
 */
#pragma once

#include "base/macros.h"

#define NEVER_NULL __attribute__((returns_nonnull, warn_unused_result))

/* Zeroed. Release all of these with free(). */
void *memory_allocate(size_t count, size_t size) NEVER_NULL;
void *memory_resize(void *pointer, size_t count, size_t size) NEVER_NULL;
void *memory_copy(const void *source, size_t size) NEVER_NULL;
char *memory_copy_string(const char *text) NEVER_NULL;

/* If it is set, running out ends the program with this status, and not with a message and SIGABRT. */
extern int memory_exhausted_status;

#define NEW(type) ((type *)memory_allocate(1, sizeof(type)))

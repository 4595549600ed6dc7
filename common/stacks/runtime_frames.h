/* Tells an application's functions from those of the C library and of other runtimes. */
#pragma once

#include <stdbool.h>

/* `file` may be NULL. A static program has them all in one file, so their names count too. */
bool frame_is_of_runtime(const char *function, const char *file);

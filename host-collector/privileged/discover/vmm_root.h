/* Files that a VMM's command line names. Its owner chose the path, so it is resolved inside the VMM's root.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/vec.h"

/* An O_PATH descriptor for what the VMM means by `path`. No link or ".." leads out of its root. */
int vmm_root_resolve(pid_t pid, const char *path, struct error *error);
/* Reads a regular file of at most `limit` bytes. A device, a pipe or a file of /proc is not even opened. */
int vmm_root_read(pid_t pid, const char *path, size_t limit, byte_vec *bytes, struct error *error);

/*
 * Files and sockets that a VMM names. Its owner chose the path, so it is resolved inside the VMM's root,
 * where no link or ".." leads out, and it is used only if the VMM could use it too. Its file system can hang,
 * so both functions belong in a job.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/vec.h"

/*
 * Opens a regular file that the VMM's user may read. A device, a pipe or a file of
 * /proc is not even opened.
 *
 * A QEMU that root started reads its configuration and then changes its user. So the file is also read if it
 * is in the same folder as `pid_path`, that is a file which only root can write, and the VMM holds the write
 * lock on it. `pid_path` may be empty.
 */
int vmm_root_open(pid_t pid, const char *path, const char *pid_path, struct error *error);

/* Gives a non-blocking connection to a Unix socket, if the VMM's user owns it and the VMM is the process that
 * listens. */
int vmm_root_connect(pid_t pid, const char *path, struct error *error);

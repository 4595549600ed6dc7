/*
 * From Linux 7.0 on, a network namespace can have CIDs of its own, so that one CID means different VMs in
 * different namespaces. On older kernels all namespaces share the host's CIDs.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Whether this kernel has that feature, or may get it when its vsock module loads. */
bool vsock_namespaces_may_exist(void);

/* 0 if the process is known to have the same CIDs as this thread. Otherwise a number that names its
 * namespace. */
uint64_t vsock_namespace_of(pid_t pid);

/*
 * Moves this thread into the process's network namespace, which takes CAP_SYS_ADMIN. `*home` is then for
 * vsock_namespace_leave. It is -1 if the thread has not moved: it was there already, or this has failed.
 */
int vsock_namespace_enter(pid_t pid, int *home, struct error *error);
void vsock_namespace_leave(int home);

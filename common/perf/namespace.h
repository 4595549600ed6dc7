/* Whose pids the kernel's records and BPF programs give. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

/* From any other namespace, tasks outside it cannot be named. A kernel without namespaces has only this one.
 */
static inline bool perf_is_in_first_pid_namespace(void)
{
    const ino_t first_namespace = 0xEFFFFFFCU; /* fixed in the kernel */
    struct stat namespace;
    return stat("/proc/self/ns/pid", &namespace) < 0 || namespace.st_ino == first_namespace;
}

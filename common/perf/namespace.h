/* The pid namespace that perf records and BPF programs report pids in. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "base/error.h"

/*
 * From any other pid namespace, tasks outside it have no pid. A kernel without namespaces has only the first.
 */
static inline bool perf_is_in_first_pid_namespace(void)
{
    const ino_t first_namespace = 0xEFFFFFFCU; /* fixed in the kernel */
    struct stat namespace;
    return stat("/proc/self/ns/pid", &namespace) < 0 || namespace.st_ino == first_namespace;
}

/* For a BPF program, which sees the pids of the first namespace. */
static inline int perf_check_first_pid_namespace(struct error *error)
{
    return perf_is_in_first_pid_namespace() ? 0 : error_set(error, "vmperf runs in a pid namespace");
}

/* A cgroup's CPU quota and what it has withheld, in either version of cgroups. */
#pragma once

#include "base/macros.h"

struct cpu_throttling {
    uint64_t throttled_ns; /* summed over the CPUs */
    uint64_t usage_ns;     /* 0 in version 1 */
    bool has_controller;   /* without it there can be no quota */
};

/* Returns -1, with errno set, if the folder's cpu.stat cannot be read. */
int cpu_quota_read_throttling(const char *folder, struct cpu_throttling *throttling);
/* Returns false, and changes nothing, if the cgroup has no quota. */
bool cpu_quota_read(const char *folder, uint64_t *quota_ns, uint64_t *period_ns);

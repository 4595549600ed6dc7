/* Follows the CPU throttling of the cgroups that a target's processes are in, and of those above them. */
#pragma once

#include "base/cpu_quota.h"
#include "count/times/split.h"
#include "tasks/selection.h"

struct watched_quota {
    char *path;
    struct cpu_throttling last;
};

/* All zeroes is a meter that has not been read. */
struct quota_meter {
    VEC(struct watched_quota) cgroups;
    uint64_t listed_ns;
    bool stale;                        /* the target has new processes */
    bool was_throttled;                /* since the last listing */
    struct list_row worst;             /* the cgroup that was last throttled most; it may have no name */
    struct list quotas, quotas_before; /* the reading's `cpu_quotas`, now and at the last reading */
};

void quota_meter_deinit(struct quota_meter *meter);

/* `hierarchy` is the one with the CPU controller, or NULL. */
struct quota_span quota_meter_read(struct quota_meter *meter, const struct cgroup_hierarchy *hierarchy,
                                   const struct selection *selection, size_t target);

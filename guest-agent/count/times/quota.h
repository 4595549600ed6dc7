/* Follows the CPU throttling of the cgroups that a target's processes are in, and of those above them. */
#pragma once

#include "count/times/split.h"
#include "tasks/selection.h"

struct watched_quota {
    char *path;
    uint64_t throttled_ns, usage_ns;
};

/* All zeroes is a meter that has not been read. */
struct quota_meter {
    VEC(struct watched_quota) cgroups;
    uint64_t listed_ns;
    char worst[SHARE_NAME_SIZE];
    bool stale; /* the target has new processes */
};

void quota_meter_deinit(struct quota_meter *meter);

/*
 * Returns the path of the cgroup that was last throttled most, or an empty text.
 * `hierarchy` is the one with the CPU controller, or NULL.
 */
const char *quota_meter_read(struct quota_meter *meter, const struct cgroup_hierarchy *hierarchy,
                             const struct selection *selection, size_t target, struct quota_span *span);

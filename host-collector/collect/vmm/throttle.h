/* For how long CPU quotas held a VM back: those of its threads' cgroups, and of their ancestors. */
#pragma once

#include "base/vec.h"
#include "collect/vmm/cgroup_paths.h"

struct throttle_level;

/* All zeroes to start. */
struct throttle {
    VEC(struct throttle_level) levels;
    uint64_t total_ns;
    bool blind;    /* a level could not be read, so the total may lack its part */
    bool vanished; /* at the last read, a level with a quota was gone */
};

void throttle_deinit(struct throttle *throttle);

/*
 * Says which cgroups the VM is in now: `cgroups` has the texts of its threads' /proc/PID/cgroup, each ended
 * by a NUL. Only levels with a quota are read at each tick; one that gets a quota is caught up with here.
 */
void throttle_follow(struct throttle *throttle, const struct cgroup_mount *mount, const char *cgroups,
                     size_t size);
/* Since the first throttle_follow, summed over the host's CPUs; or UNMEASURED. */
uint64_t throttle_read(struct throttle *throttle);

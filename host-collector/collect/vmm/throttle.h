/* For how long CPU quotas held a VM back: those of its threads' cgroups, and of their ancestors. */
#pragma once

#include "collect/vmm/cgroup_paths.h"
#include "model/lists.h"

struct throttle_level;

/* All zeroes to start. */
struct throttle {
    VEC(struct throttle_level) levels;
    uint64_t total_ns;
    struct list reported; /* the quotas at the last throttle_total */
    bool is_incomplete;   /* a cgroup could not be followed, so the total may lack its part */
    bool has_failed;      /* since the last throttle_sample, a shortage kept a cgroup from being read */
    bool vanished;        /* since then, a cgroup with a quota was found to be gone */
};

void throttle_deinit(struct throttle *throttle);

/*
 * Says which cgroups the VM is in now: `cgroups` has the texts of its threads' /proc/PID/cgroup, each ended
 * by a NUL. Returns false after a shortage of descriptors or memory.
 */
bool throttle_follow(struct throttle *throttle, const struct cgroup_mount *mount, const char *cgroups,
                     size_t size);

/* Reads the cgroups that are known to have a quota. */
void throttle_sample(struct throttle *throttle);
/* What they have added since the last throttle_total. */
uint64_t throttle_pending_ns(const struct throttle *throttle);
/*
 * Catches up with the other cgroups, and adds any new ones of `cgroup`, the text of one thread's cgroup file.
 * Returns whether throttle_follow should be called soon. The VM may have joined those after they were
 * throttled, so it is charged with at most `waited_ns` of their throttled time.
 */
bool throttle_look_for_quotas(struct throttle *throttle, const struct cgroup_mount *mount, const char *cgroup,
                              uint64_t waited_ns);
/* Since the first throttle_follow, summed over the host's CPUs; or UNMEASURED. It also brings the reading's
 * `cpu_quotas` up to date. */
uint64_t throttle_total(struct throttle *throttle, struct list *quotas);

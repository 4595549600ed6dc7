/* The mounted cgroup hierarchies, v1 and v2, and where a process is in each. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/vec.h"

enum {
    CGROUP_PATH_SIZE = 1025
};

struct cgroup_hierarchy {
    char mount[256];
    char options[256];   /* v1 mount options, which name its controllers; empty on v2 */
    bool has_perf_event; /* it has the perf_event controller, so cgroup events work */
};

typedef VEC(struct cgroup_hierarchy) cgroup_hierarchy_vec;

/* `mounts` is the path of a file in the format of /proc/self/mounts. The best ones for counting come first.
 */
void cgroup_mounts_read(cgroup_hierarchy_vec *hierarchies, const char *mounts);
/* Whether systemd may keep its units there. */
bool cgroup_mounts_has_units(const struct cgroup_hierarchy *hierarchy);
/* The hierarchy that has a controller such as "cpu", or NULL. */
const struct cgroup_hierarchy *cgroup_mounts_find(const cgroup_hierarchy_vec *hierarchies,
                                                  const char *controller);
/* Finds "/a/b" in /proc/PID/cgroup. Returns false if the process has gone. */
bool cgroup_mounts_path_of(const struct cgroup_hierarchy *hierarchy, pid_t pid, char path[CGROUP_PATH_SIZE]);

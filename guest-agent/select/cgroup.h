/* The cgroup that --cgroup or --unit names, on cgroup v1 or v2. It may be removed and created again. */
#pragma once

#include <sys/types.h>

#include "model/watch.h"

struct cgroup_hierarchy {
    char mount[256];
    char options[256];   /* v1 mount options, which name its controllers; empty on v2 */
    bool has_perf_event; /* it has the perf_event controller, so cgroup events work */
};

struct cgroup {
    VEC(struct cgroup_hierarchy) hierarchies;            /* where to look, best first */
    char unit[UNIT_NAME_LENGTH_MAX + sizeof ".service"]; /* with its suffix; empty for a path */
    /* "/a/b", or "" for the root. For a unit, the last known or the most likely path. */
    char path[SELECTOR_ARGUMENT_SIZE + 1];

    /* Set while the cgroup exists; otherwise NULL and -1. */
    const struct cgroup_hierarchy *hierarchy;
    int fd;
    bool is_root; /* the machine's root cgroup, not just a container's */
};

/*
 * The selector must have been validated by watch_add_selector. `mounts` is the path of a file in the format
 * of /proc/self/mounts.
 */
void cgroup_init(struct cgroup *cgroup, const struct selector *selector, const char *mounts);
void cgroup_deinit(struct cgroup *cgroup);

/* Looks up the cgroup again. Returns whether it has appeared, disappeared or been replaced. */
bool cgroup_locate(struct cgroup *cgroup);
/* Adds inotify watches that report when the cgroup is next created. */
void cgroup_watch(const struct cgroup *cgroup, int inotify_fd);

/* Replaces `pids` with the processes in the cgroup and its descendants. */
void cgroup_list(const struct cgroup *cgroup, int_vec *pids);
bool cgroup_contains(const struct cgroup *cgroup, pid_t pid);

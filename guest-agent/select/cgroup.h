/* The cgroup that --cgroup or --unit names, which may be removed and made again, on cgroup v2 or v1. */
#pragma once

#include <sys/types.h>

#include "model/watch.h"

struct cgroup_hierarchy {
    char mount[256];
    char options[256]; /* on v1 they name its controllers; empty on v2 */
    bool counts;       /* perf's controller is here, so its cgroups can have events */
};

struct cgroup {
    VEC(struct cgroup_hierarchy) hierarchies;            /* where to look, best first */
    char unit[UNIT_NAME_LENGTH_MAX + sizeof ".service"]; /* with its suffix; empty for a path */
    char path[SELECTOR_ARGUMENT_SIZE + 1]; /* "/a/b", or "" for the root; a unit's last or likely one */

    /* While it exists. Otherwise NULL and -1. */
    const struct cgroup_hierarchy *hierarchy;
    int fd;
    bool is_root; /* of the whole machine, and not just of a container */
};

/* The selector is one that watch_add_selector has passed. `mounts` is in the form of /proc/self/mounts. */
void cgroup_init(struct cgroup *cgroup, const struct selector *selector, const char *mounts);
void cgroup_deinit(struct cgroup *cgroup);

/* Looks for it again. Returns whether it has appeared, gone or been replaced. */
bool cgroup_locate(struct cgroup *cgroup);
/* Has the inotify descriptor report when it is next made. */
void cgroup_watch(const struct cgroup *cgroup, int inotify_fd);

/* Replaces `pids` with the processes in it and below it. */
void cgroup_list(const struct cgroup *cgroup, int_vec *pids);
bool cgroup_holds(const struct cgroup *cgroup, pid_t pid);

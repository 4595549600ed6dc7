/* The cgroups that a selector names, on cgroup v1 or v2. They may be removed and created again. */
#pragma once

#include "base/map.h"
#include "base/text.h"
#include "model/watch.h"
#include "system/cgroup_mounts.h"

enum {
    CGROUP_MATCHES_MAX = 256
};

struct cgroup_match {
    char *path; /* "/a/b", or "" for the root */
    ino_t inode;
};

struct cgroup {
    cgroup_hierarchy_vec hierarchies; /* where to look, best first */
    bool has_several_hierarchies;     /* the machine has, whichever are looked in */
    enum target_kind kind;
    /* Globs. A unit has its name, with its suffix, and the names of its instances. */
    char unit[UNIT_NAME_LENGTH_MAX + sizeof ".service"],
        instances[UNIT_NAME_LENGTH_MAX + sizeof "@*.service"];
    char path[CGROUP_PATH_SIZE];
    char name[SELECTOR_ARGUMENT_SIZE]; /* of a container, a pod, or a cgroup at any depth */

    /* What exists now. No match is inside another. */
    const struct cgroup_hierarchy *hierarchy; /* or NULL */
    VEC(struct cgroup_match) matches;
    bool is_root; /* the machine's root cgroup, not just a container's */
    /* A match is a threaded cgroup of v2, which can have some threads of a process without the rest. */
    bool is_threaded;
    struct map ids; /* then the set of the ids of all matches and their descendants */
};

/* The selector must have been validated by watch_add_selector. `mounts` is as for cgroup_mounts_read. */
void cgroup_init(struct cgroup *cgroup, const struct selector *selector, const char *mounts);
void cgroup_deinit(struct cgroup *cgroup);

/*
 * Looks the cgroups up again, and returns whether any has appeared, disappeared or been replaced. It also
 * adds watches to `inotify_fd`, unless that is -1, for the directories in which one may appear.
 */
bool cgroup_locate(struct cgroup *cgroup, int inotify_fd);
/* Returns a descriptor of a match's directory, or -1. */
int cgroup_open(const struct cgroup *cgroup, const struct cgroup_match *match);

/*
 * Replaces `pids` with the processes in the cgroups and their descendants. Returns whether `is_threaded` or
 * `ids` has changed.
 */
bool cgroup_list(struct cgroup *cgroup, int_vec *pids);

static inline bool cgroup_has_id(const struct cgroup *cgroup, uint64_t id)
{
    return map_get(&cgroup->ids, id) != NULL;
}

/* `moved_to` is the path that the process is moving to, in one of the hierarchies; or NULL. */
bool cgroup_contains(const struct cgroup *cgroup, pid_t pid, const char *moved_to);

/* Calls `offer` with each unit, container, pod or cgroup that exists, written as the selector would name it.
 */
void cgroup_offer_names(const struct cgroup *cgroup, void (*offer)(void *context, const char *name),
                        void *context);

/* Where the files of a thread's CPU cgroup are. No I/O. */
#pragma once

#include "base/macros.h"

enum {
    CGROUP_PATH_SIZE = 512,
};

/* The hierarchy that has the CPU controller. */
struct cgroup_mount {
    bool is_v1;
    char directory[CGROUP_PATH_SIZE]; /* empty if none is mounted */
    char root[CGROUP_PATH_SIZE];      /* the cgroup that is mounted there */
};

/* `mountinfo` is the text of /proc/self/mountinfo. */
void cgroup_mount_parse(const char *mountinfo, struct cgroup_mount *mount);
/* From the text of /proc/PID/cgroup. Fails if that cgroup is not under the mount. */
bool cgroup_directory_parse(const struct cgroup_mount *mount, const char *text,
                            char directory[CGROUP_PATH_SIZE]);

/* Which limits on memory and on I/O some cgroups of version 2, or those above them, have reached. */
#pragma once

#include "model/lists.h"

struct limited_cgroup {
    char *folder;
    size_t mount_length;
    bool has_io_limit;
};

/* All zeroes follows no cgroup. */
struct cgroup_limits {
    void (*name_row)(struct list_row *row, const char *path); /* NULL names a cgroup by its path */
    VEC(struct limited_cgroup) cgroups;
    struct list io_counts; /* at the last reading: what each setting of io.max restricts */
    struct list_total io_quotas, memory_limits;
};

void cgroup_limits_deinit(struct cgroup_limits *limits);

/* To say which cgroups to follow, forget them all and then add each. `folder` is below `mount`. */
void cgroup_limits_forget(struct cgroup_limits *limits);
void cgroup_limits_follow(struct cgroup_limits *limits, const char *mount, const char *folder);

/* Each adds the span since the last call to the limits that were reached. */
void cgroup_limits_read_io(struct cgroup_limits *limits, uint64_t span_ns);
/* A cgroup that is full of cache is at its limit too, so call this one only when there was a wait. */
void cgroup_limits_read_memory(struct cgroup_limits *limits, uint64_t span_ns);

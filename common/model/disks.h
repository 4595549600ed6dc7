/* Reading the rows that describe disks, and the kinds of limit that QEMU's throttle and io.max have in
 * common. */
#pragma once

#include "model/lists.h"

/* Recordings and the wire hold these numbers. */
enum disk_limit {
    LIMIT_IOPS,
    LIMIT_READ_IOPS,
    LIMIT_WRITE_IOPS,
    LIMIT_BPS,
    LIMIT_READ_BPS,
    LIMIT_WRITE_BPS,
    LIMIT_KINDS,
};

enum {
    DISK_LIMITS_MAX = 8 /* different ones, of one VM */
};

struct disk_limit_names {
    const char *qemu, *qemu_short, *libvirt;
    const char *cgroup, *cgroup_statistic; /* NULL if io.max has no such limit */
};

extern const struct disk_limit_names disk_limit_names[LIMIT_KINDS];

/* Of all of a VM's disks. A value of 0 ends them. */
struct disk_limits {
    struct {
        uint64_t kind, per_second;
    } items[DISK_LIMITS_MAX];
};

/* Adds a limit, unless it is 0, is there already, or there is no room. */
void disk_limits_add(struct disk_limits *limits, enum disk_limit kind, uint64_t per_second);

/* How much of what a limit restricts a row with DISK_FIGURES has. */
uint64_t disk_limit_usage(enum disk_limit kind, const struct list_row *disk);

/* Whether such a use of a span is what that limit allows, and so neither less nor more. */
bool disk_limit_is_reached(uint64_t per_second, uint64_t usage, uint64_t span_ns);
/* The same for a row of `disk_limits`, and any of the disks. */
bool disks_reach_limit(const struct list *disks, const struct list_row *limit, uint64_t span_ns);

/* Of rows with DISK_FIGURES, the one that is most likely to hold something up; or NULL. */
const struct list_row *disks_find_slowest(const struct list *disks);

/* The same, but for a volume it is the device below, if that was busy whenever the volume was. */
const struct list_row *disks_find_bottleneck(const struct list *disks);

/* A request costs a device about as much as this many bytes. */
static inline double disk_load(uint64_t requests, uint64_t bytes)
{
    return (double)quantity_or_zero(requests) + (double)quantity_or_zero(bytes) / (128 * 1024);
}

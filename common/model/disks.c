#include "model/disks.h"

#include "base/clock.h"
#include "base/text.h"

/* A throttle lets bursts through, and a caller that waits for each request leaves a little unused. */
#define LEAST_OF_LIMIT 0.8
#define MOST_OF_LIMIT 1.25
#define BELOW_BUSY_SHARE 0.75

const struct disk_limit_names disk_limit_names[LIMIT_KINDS] = {
    [LIMIT_IOPS] = {"iops-total", "iops", "total_iops_sec", NULL, NULL},
    [LIMIT_READ_IOPS] = {"iops-read", "iops_rd", "read_iops_sec", "riops", "rios"},
    [LIMIT_WRITE_IOPS] = {"iops-write", "iops_wr", "write_iops_sec", "wiops", "wios"},
    [LIMIT_BPS] = {"bps-total", "bps", "total_bytes_sec", NULL, NULL},
    [LIMIT_READ_BPS] = {"bps-read", "bps_rd", "read_bytes_sec", "rbps", "rbytes"},
    [LIMIT_WRITE_BPS] = {"bps-write", "bps_wr", "write_bytes_sec", "wbps", "wbytes"},
};

void disk_limits_add(struct disk_limits *limits, enum disk_limit kind, uint64_t per_second)
{
    for (size_t i = 0; i < DISK_LIMITS_MAX && per_second > 0 && per_second <= QUANTITY_MAX; i++) {
        if (!limits->items[i].per_second) {
            limits->items[i].kind = kind;
            limits->items[i].per_second = per_second;
        }
        if (limits->items[i].kind == kind && limits->items[i].per_second == per_second)
            return;
    }
}

uint64_t disk_limit_usage(enum disk_limit kind, const struct list_row *disk)
{
    bool is_bytes = kind >= LIMIT_BPS;
    uint64_t read = quantity_or_zero(disk->figures[is_bytes ? DISK_READ_BYTES : DISK_READS]);
    uint64_t written = quantity_or_zero(disk->figures[is_bytes ? DISK_WRITE_BYTES : DISK_WRITES]);
    return kind == LIMIT_READ_IOPS || kind == LIMIT_READ_BPS     ? read
           : kind == LIMIT_WRITE_IOPS || kind == LIMIT_WRITE_BPS ? written
                                                                 : quantity_add(read, written);
}

bool disk_limit_is_reached(uint64_t per_second, uint64_t usage, uint64_t span_ns)
{
    double allowed = (double)per_second * (double)span_ns / (double)NS_PER_SECOND;
    return usage > 0 && (double)usage >= LEAST_OF_LIMIT * allowed &&
           (double)usage <= MOST_OF_LIMIT * allowed + 1;
}

bool disks_reach_limit(const struct list *disks, const struct list_row *limit, uint64_t span_ns)
{
    VEC_EACH(disk, disks)
        if (limit->id < LIMIT_KINDS &&
            disk_limit_is_reached(limit->figures[LIMIT_VALUE], disk_limit_usage(limit->id, disk), span_ns))
            return true;
    return false;
}

static double time_taken(const struct list_row *disk)
{
    return (double)disk->amount + (double)quantity_or_zero(disk->figures[DISK_STUCK_NS]);
}

/* Its requests go on to another device. */
static bool is_stacked(const struct list_row *disk)
{
    return text_after(disk->name, "dm-") || text_after(disk->name, "md") || text_after(disk->name, "loop");
}

const struct list_row *disks_find_slowest(const struct list *disks)
{
    const struct list_row *slowest = NULL;
    double most_time = 0, most_latency = 0;
    VEC_EACH(disk, disks)
        most_time = MAX(most_time, MIN(time_taken(disk), (double)disk->figures[DISK_BUSY_NS]));
    VEC_EACH(disk, disks) {
        double latency = time_taken(disk) / (double)MAX(disk_limit_usage(LIMIT_IOPS, disk), 1);
        if (disk->kind == ROW_DEVICE && time_taken(disk) >= most_time / 4 &&
            (!slowest || latency > most_latency)) {
            slowest = disk;
            most_latency = latency;
        }
    }
    return slowest;
}

const struct list_row *disks_find_bottleneck(const struct list *disks)
{
    const struct list_row *slowest = disks_find_slowest(disks), *below = NULL;
    VEC_EACH(disk, disks)
        if (!is_stacked(disk) && (!below || disk->figures[DISK_BUSY_NS] > below->figures[DISK_BUSY_NS]))
            below = disk;
    return slowest && is_stacked(slowest) && below &&
                   (double)below->figures[DISK_BUSY_NS] >=
                       BELOW_BUSY_SHARE * (double)slowest->figures[DISK_BUSY_NS]
               ? below
               : slowest;
}

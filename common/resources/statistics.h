/* Parsers of the kernel's statistics of memory, disks and the network, for a host and a guest alike. No I/O.
 */
#pragma once

#include "model/lists.h"

enum {
    STATISTICS_FILE_MAX = 1 << 22,
    /* In a row from statistics_parse_disks, this level has the requests that are in progress. */
    DISK_IN_FLIGHT = DISK_DEPTH + 1,
};

/* The number after a word and a space, a colon or "=", as in /proc/vmstat or io.stat; or UNMEASURED. */
uint64_t statistics_find(const char *text, const char *word);
/* The same in /proc/net/snmp or netstat, where a line of names is followed by a line of numbers. */
uint64_t statistics_find_column(const char *text, const char *group, const char *name);

/* As the kernel numbers a device within itself. */
static inline uint32_t statistics_device(uint32_t major, uint32_t minor)
{
    return major << 20 | minor;
}

/* /proc/diskstats, as rows with DISK_FIGURES. Devices that have never had a request are left out. */
struct list statistics_parse_disks(const char *text);
/* /proc/net/dev, as rows with INTERFACE_FIGURES. */
struct list statistics_parse_interfaces(const char *text);

/* As list_take_rises for disks. It also finds those that are stuck, whose times the kernel has yet to add. */
struct list statistics_take_disk_rises(struct list *last, struct list now, uint64_t span_ns);

/* The whole guest's disks, memory and network, from the kernel's statistics. */
#pragma once

#include "model/reading.h"

/* A counter of the kernel's, and what it has gained since the first reading. */
struct resource_counter {
    uint64_t last, total;
    bool has_last;
};

/* All zeroes to start. The first reading is the baseline. */
struct guest_resources {
    uint64_t read_ns;
    byte_vec text;
    struct list last_disks, last_disk_users, last_interfaces;
    struct list_total disks, disk_users, memory_holders, interfaces;
    uint64_t disk_requests, disk_bytes, disk_wait_ns;
    struct resource_counter refaults, stall, oom_kills, retransmits, overflows;
    struct list_row largest; /* process, when it was last looked for */
    uint64_t next_search_ns;
};

void guest_resources_deinit(struct guest_resources *resources);

/* Sets the reading's lists, and its figures of these. `disk_users` is cumulative, or NULL if it is not known.
 */
void guest_resources_read(struct guest_resources *resources, const struct list *disk_users,
                          struct guest_reading *reading);

/* What is read of the whole host once at each tick, for all its VMs: its disks, its interfaces and its
 * paging. */
#pragma once

#include "base/map.h"
#include "privsep/requests.h"
#include "resources/largest_process.h"

enum {
    DEVICE_USERS_KEPT = 4
};

/* A block device during the last interval. */
struct host_disk {
    struct list_row rise;                     /* with DISK_FIGURES */
    uint64_t requests, bytes;                 /* that processes gave it, before the kernel merged any */
    struct list_row users[DEVICE_USERS_KEPT]; /* as in `storage_users`, the busiest first; or all zeroes */
};

/* All zeroes to start. */
struct host_machine {
    uint64_t read_ns, span_ns;
    byte_vec text;
    struct list last_disks;
    VEC(struct host_disk) disks;
    struct map disks_by_number;
    bool has_disks;
    struct list interfaces; /* cumulative; they are read when a VM first asks for them in a tick */
    struct map interfaces_by_name;
    bool has_read_interfaces;
    uint64_t major_faults, first_oom_kills;
    bool is_paging;                             /* some process had a major fault in the last interval */
    uint64_t oom_kills;                         /* since the first reading, or UNMEASURED */
    struct list_row largest[LARGEST_PROCESSES]; /* as the broker last found them */
};

void host_machine_deinit(struct host_machine *machine);
/* Begins a tick. */
void host_machine_read(struct host_machine *machine);
/* Returns the device, or NULL if it is not known. */
const struct host_disk *host_machine_add_use(struct host_machine *machine, const struct storage_use *use);

/* These give NULL for one that is not known. */
const struct host_disk *host_machine_disk(const struct host_machine *machine, uint32_t number);
const struct list_row *host_machine_interface(struct host_machine *machine, const char *name);

/* The time lost to memory, disks, the VMM's threads and the network, in one interval. Private to causes/. */
#pragma once

#include "analysis/causes/split.h"

/* Sets `blocked`, `paging` and `paging_exits`, and corrects `exits`, in parts that have the times of the
 * CPUs. */
void resource_waits_of_paging(struct host_parts *parts, const struct vm_snapshot *vm);
/* Sets `vmm`, `disk` and `network`, which the vCPUs spend idle. `owed_ns` is kept from one call to the next.
 */
void resource_waits_of_devices(struct host_parts *parts, const struct vm_snapshot *vm, double *owed_ns);

/* A target's sleeps, by what was behind them. */
struct target_waits {
    double disk, guest_memory, host_memory, vmm;
    double reclaim; /* a part of its running time */
};

/* `io_ns` is what it seemed to wait for a disk, and `ran_ns` what it ran. */
struct target_waits resource_waits_of_target(const struct vm_snapshot *vm,
                                             const struct target_snapshot *target,
                                             const struct host_parts *host, double io_ns, double ran_ns);

/* For a target whose sleeps are not known: the time in which the guest's disks read what it had evicted. */
double resource_waits_for_evicted(const struct vm_snapshot *vm);

/* What both the times and the words need. Each gives NULL if there is none. */
const struct list_row *helper_that_is_behind(const struct vm_snapshot *vm, bool *is_saturated);
const struct list_row *interface_that_drops(const struct vm_snapshot *vm);

/* How many pages the host had to bring back for a VM, and why; and the limits of its cgroups on I/O. */
#pragma once

#include "collect/vmm/cgroup_paths.h"
#include "collect/vmm/host_machine.h"
#include "collect/vmm/vmm_requests.h"
#include "model/sample.h"
#include "resources/cgroup_limits.h"

/* All zeroes to start. */
struct vm_memory {
    int_vec vcpus;
    struct list last_faults; /* of each vCPU's thread, and of the cgroup */
    struct cgroup_limits limits;
    bool has_cgroups;
    uint64_t page_ins, blocked_ns;
    struct list_total holders;
};

void vm_memory_deinit(struct vm_memory *memory);
/* `tasks` is the VMM's /proc/PID/task. */
void vm_memory_follow(struct vm_memory *memory, const struct host_survey *survey,
                      const struct cgroup_mount *mount, int tasks);
/* Ends a tick, for a reading that has its `vcpu_blocked_ns`. Returns whether the VM waited for its memory. */
bool vm_memory_read(struct vm_memory *memory, const struct host_machine *machine, uint32_t pid, int tasks,
                    struct host_reading *reading);

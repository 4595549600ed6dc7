/* The host's side of its VMs' disks, memory and network, and of the VMM threads that serve them. */
#pragma once

#include "collect/vmm/vm_devices.h"
#include "collect/vmm/vm_memory.h"
#include "collect/vmm/vmm_helpers.h"

/* Of the whole host. Set `broker`, and leave the rest zeroes. */
struct host_resources {
    struct broker *broker;
    struct host_machine machine;
    struct map vms; /* a VMM's pid to its struct vm_resources */
    bool has_asked_for_program, counts_requests;
    bool is_searching; /* for the holders of memory */
    uint64_t searched_ns;
};

struct vm_resources {
    struct host_resources *host;
    const struct host_vmm *vmm;
    struct vm_devices devices;
    struct vm_memory memory;
    struct vmm_helpers helpers;
    uint64_t listed_ns;  /* when its devices were last asked for */
    uint64_t blocked_ns; /* the reading's `vcpu_blocked_ns` */
};

void host_resources_plan(struct broker_plan *plan);
void host_resources_deinit(struct host_resources *host);
/* Takes the reply to REQUEST_TAKE_STORAGE_USE, after host_machine_read. */
void host_resources_take_use(struct host_resources *host, const byte_vec *reply);
/* Takes a wait that is not WAIT_OF_VCPU. */
void host_resources_charge(struct host_resources *host, const struct vcpu_wait *wait);

/* The pointers are borrowed. Call it before the first survey is asked for, whose answer then comes later. */
void vm_resources_init(struct vm_resources *vm, struct host_resources *host, const struct host_vmm *vmm);
void vm_resources_deinit(struct vm_resources *vm);
/* In these two, `tasks` is the VMM's /proc/PID/task. */
void vm_resources_follow(struct vm_resources *vm, const struct host_survey *survey,
                         const struct cgroup_mount *mount, int tasks);
/* Ends a tick, for a reading that has all else. */
void vm_resources_read(struct vm_resources *vm, int tasks, struct host_reading *reading);

/* A VM's part of the host's disks and interfaces: the lists `storage`, `storage_users`, `disk_limits` and
 * `interfaces`. */
#pragma once

#include "collect/vmm/host_machine.h"
#include "model/sample.h"

/* All zeroes to start. */
struct vm_devices {
    struct vmm_devices *listed;   /* as the broker last found them, or NULL */
    VEC(struct storage_use) uses; /* of this tick */
    /* The devices that it gave requests to last. One of them may hold those up without being open. */
    VEC(uint32_t) recent;
    struct list last_interfaces;
    struct list_total storage, users, limits, interfaces;
};

void vm_devices_deinit(struct vm_devices *devices);
/* Takes the reply to REQUEST_LIST_DEVICES. */
void vm_devices_follow(struct vm_devices *devices, const byte_vec *reply);
/* Ends a tick. `knows_use` says that the host's requests are being counted. */
void vm_devices_read(struct vm_devices *devices, struct host_machine *machine, uint32_t pid, bool knows_use,
                     struct host_reading *reading);

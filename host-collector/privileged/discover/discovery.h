/*
 * Finds the KVM VMs of this host, again and again. The first scan looks into every process. Later ones check
 * that each VM is alive, look at the processes that KVM has announced, that are young or that hold /dev/kvm,
 * and at the rest a few at a time. A change in libvirt's status, or a use of /dev/vhost-vsock, brings a VM's
 * turn forward.
 */
#pragma once

#include "base/error.h"
#include "privileged/discover/vm_names.h"

struct discovery;

struct discovery *discovery_create(void);
void discovery_destroy(struct discovery *discovery);

int discovery_scan(struct discovery *discovery, struct error *error);

/* All that follows is of the last scan, and valid until the next. Both lists are in the order of the pids. */
const vm_process_vec *discovery_vms(const struct discovery *discovery);
const found_vm_vec *discovery_found(const struct discovery *discovery);
/* Rises whenever the VMs may have changed. */
uint64_t discovery_generation(const struct discovery *discovery);
/* How many processes could not be looked into. */
size_t discovery_hidden(const struct discovery *discovery);

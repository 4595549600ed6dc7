/* What depends on all the VMs of a host together: unique ids, and whose a CID is. No I/O. */
#pragma once

#include "privileged/discover/vmm_arguments.h"

/* A VM with what discovery keeps to itself. */
struct found_vm {
    struct vm_process process; /* its id is empty until vm_names_settle */
    struct vmm_arguments arguments;
    /* Its descriptors were seen. If not, only its command line says that it is a VM, and it is never dialled.
     */
    bool proven;
    int directory;             /* /proc/PID/fd, or -1 */
    int vm_fd, vhost_vsock_fd; /* in the VMM, or -1 */
};

typedef VEC(struct found_vm *) found_vm_vec;

/* Gives an id to each VM that has none, never changing one, and sets every `vsock` and `cid`. */
void vm_names_settle(const found_vm_vec *vms);

/* What depends on all the VMs of a host together: unique ids, and whose a CID is. No I/O. */
#pragma once

#include "base/backoff.h"
#include "privileged/discover/job.h"
#include "privileged/discover/pause_watch.h"

/* Asking a VMM where its vsock device is. All zeroes is none. */
struct vmm_query {
    bool is_wanted;
    struct backoff retry;
    struct job *job;  /* NULL unless one is under way */
    bool is_outdated; /* the device has changed since that began */
};

/* A VM with what discovery keeps to itself. */
struct found_vm {
    struct vm_process process;      /* its id is empty until vm_names_settle */
    struct vmm_arguments arguments; /* with what its configuration and its API have added */
    /* Its descriptors were seen. If not, only its command line says that it is a VM, and it is never dialled.
     */
    bool proven;
    int directory; /* /proc/PID/fd, or -1 */
    int vm_fd;     /* in the VMM, or -1 */
    /* In the VMM, or -1. crosvm's is in a child, whose /proc/PID/fd is `vsock_holder`; that is -1 for other
     * VMMs. */
    int vhost_vsock_fd, vsock_holder;
    uint64_t vsock_namespace; /* as from vsock_namespace_of */
    uint32_t libvirt_cid;     /* from libvirt's status file, or 0 */
    uint32_t threads;
    struct vmm_query query;
    /* Each is NULL unless it is stuck. */
    struct job *describing, *counting_vcpus, *dialling;
    struct pause_watch pause; /* unless libvirt gives the state */
};

typedef VEC(struct found_vm *) found_vm_vec;

/* The CID of the VM's vhost-vsock device, or 0 if it has none or the CID is not known. */
uint32_t found_vm_claimed_cid(const struct found_vm *vm);

/* Gives an id to each VM that has none, never changing one, and sets every `vsock` and `cid`. */
void vm_names_settle(const found_vm_vec *vms);

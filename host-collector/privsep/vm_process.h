/* A running VM as discovery sees it. It holds no pointers, so that it can pass between processes. */
#pragma once

#include "base/vec.h"
#include "model/disks.h"
#include "model/vm.h"
#include "model/vm_config.h"

enum vm_vsock {
    VM_VSOCK_NONE,      /* it has no vsock device */
    VM_VSOCK_VHOST,     /* `cid` is its own */
    VM_VSOCK_HYBRID,    /* through a Unix socket of the VMM */
    VM_VSOCK_CONTESTED, /* another VM claims `cid` too */
    VM_VSOCK_HIDDEN,    /* it has or may have one, and nothing says where */
};

/* What starts and configures the VM, which decides what advice to give. Only VM_MANAGER_LIBVIRT is more than
 * a guess. */
enum vm_manager {
    VM_MANAGER_NONE,
    VM_MANAGER_LIBVIRT,       /* the system's libvirt, whose status file names this process */
    VM_MANAGER_OTHER_LIBVIRT, /* a user's or a pod's; or the system's, when its status cannot be read */
    VM_MANAGER_PROXMOX,
    VM_MANAGER_INCUS, /* or LXD */
    VM_MANAGER_KATA,
    VM_MANAGER_MULTIPASS,
    VM_MANAGER_COUNT,
};

static inline enum vm_platform vm_platform_of(enum vm_manager manager, bool is_qemu)
{
    static const enum vm_platform platforms[VM_MANAGER_COUNT] = {[VM_MANAGER_NONE] = VM_PLATFORM_QEMU,
                                                                 [VM_MANAGER_LIBVIRT] = VM_PLATFORM_LIBVIRT,
                                                                 [VM_MANAGER_OTHER_LIBVIRT] =
                                                                     VM_PLATFORM_LIBVIRT,
                                                                 [VM_MANAGER_PROXMOX] = VM_PLATFORM_PROXMOX,
                                                                 [VM_MANAGER_INCUS] = VM_PLATFORM_INCUS};
    return is_qemu ? platforms[manager] : VM_PLATFORM_OTHER;
}

/* All text is from a command line, which any user of /dev/kvm can fake. It has been through text_clean. */
struct vm_process {
    struct vm_identity identity;
    uint64_t start_ticks;     /* with the pid, names the process for good */
    uint32_t unplugged_vcpus; /* KVM cannot destroy a vCPU, so the VMM still has their descriptors */
    char vmm[24]; /* "qemu", "firecracker", "cloud-hypervisor", "crosvm", "kvmtool" or "unknown" */
    enum vm_manager manager;
    char own_id[VM_ID_SIZE]; /* the VMM's own id for it (Proxmox's -id, Firecracker's --id), or empty */
    enum vm_vsock vsock;
    uint32_t cid; /* 0 if not known */
    /* QEMU's -cpu; empty if there is none. A long one keeps its model and its pmu key. */
    char cpu_option[512];
    struct disk_limits disk_limits;
    struct vm_config config;
};

typedef VEC(struct vm_process) vm_process_vec;

/* The VM of that pid, or NULL. They must be in the order of their pids, as a scan gives them. */
static inline const struct vm_process *vm_process_find(const vm_process_vec *vms, uint32_t pid)
{
    for (size_t low = 0, high = vms->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (vms->items[middle].identity.pid == pid)
            return &vms->items[middle];
        if (vms->items[middle].identity.pid < pid)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

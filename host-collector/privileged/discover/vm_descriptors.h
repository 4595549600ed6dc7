/* What a process's descriptors say of it. Unlike its name and its arguments, they cannot be faked. */
#pragma once

#include <sys/types.h>

#include "base/vec.h"

struct vcpu_descriptor {
    int fd;
    uint32_t kvm_id;
};

struct vm_descriptors {
    size_t count;                      /* of every kind: what a look at this process costs */
    bool has_kvm;                      /* it has /dev/kvm open */
    int vm_fd;                         /* a KVM VM of its own, or -1 */
    int vhost_vsock_fd;                /* or -1 */
    VEC(struct vcpu_descriptor) vcpus; /* by rising id, each once */
};

/*
 * Fills `descriptors`, which the caller then deinits, or fails with errno set. A VM that the process shares
 * with `parent` is not its own: a VMM's child has the VMM's descriptors until it execs. `parent` may be 0.
 */
int vm_descriptors_read(pid_t pid, pid_t parent, struct vm_descriptors *descriptors);
void vm_descriptors_deinit(struct vm_descriptors *descriptors);

/* `directory` is the process's /proc/PID/fd. It stays tied to that process, whoever gets the pid later. */
int vm_descriptors_open(pid_t pid);
bool vm_descriptor_is_vm(int directory, int fd);
bool vm_descriptor_is_vhost_vsock(int directory, int fd);

/* From a process to a VM with a name. */
#pragma once

#include "base/proc.h"
#include "libvirt/domain_xml.h"
#include "privileged/discover/vm_descriptors.h"
#include "privileged/discover/vm_names.h"

/*
 * Reads the command line, and the configuration files that it names. For a process that is not `proven` to
 * hold a VM, it gives NULL unless that line is QEMU's and asks for KVM. It also gives NULL, with
 * errno set, after a shortage of descriptors or memory.
 * If reading is stuck, the VM is described by what has been read until then.
 */
struct found_vm *found_vm_create(pid_t pid, const struct proc_stat *stat, bool proven,
                                 struct patience *patience);

/* Whether reading it was stuck and has now ended, so that it should be created again. */
bool found_vm_is_readable_again(const struct found_vm *vm);
void found_vm_destroy(struct found_vm *vm);

/* Each returns whether the VM's description has changed. */
bool found_vm_take_descriptors(struct found_vm *vm, const struct vm_descriptors *descriptors,
                               struct patience *patience);
/* `domain` is from the system libvirt's status file, or NULL if there is none. */
bool found_vm_take_domain(struct found_vm *vm, const struct libvirt_domain *domain);

/* Asks the kernel again whether the VM lives and has its vhost-vsock device. */
bool found_vm_holds_vhost_vsock(const struct found_vm *vm);
/* Connects to the VMM's hybrid vsock socket. */
int found_vm_dial_hybrid(struct found_vm *vm, struct error *error);
/* Finds whether the VM is paused, and sets `*changed` if that has changed. Returns true if it has seen the VM
 * alive. */
bool found_vm_watch_state(struct found_vm *vm, bool *changed);
/* Cloud Hypervisor starts a thread for a device that is plugged in. If it has, this has the VMM asked again.
 */
void found_vm_watch_threads(struct found_vm *vm);
/* Has a QEMU asked for its CID again, if it can be asked. The known one holds until it answers. */
void found_vm_doubt_cid(struct found_vm *vm);

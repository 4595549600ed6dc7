/* From a process to a VM with a name. */
#pragma once

#include "base/proc.h"
#include "privileged/discover/vm_names.h"

/*
 * Reads the command line, and the configuration file that it names. For a process that is not `proven` to
 * hold a VM, it gives NULL unless that line is QEMU's and asks for KVM. It also gives NULL, with
 * errno set, after a shortage of descriptors or memory.
 */
struct found_vm *found_vm_create(pid_t pid, const struct proc_stat *stat, bool proven);
void found_vm_destroy(struct found_vm *vm);

/* QEMU's command line, as people, libvirt and Proxmox write it. The first word is the program. */
#pragma once

#include "parser/vmm_arguments.h"

/* Whether it has an option that only QEMU has. */
bool qemu_arguments_recognise(const char *const *words, size_t count);
void qemu_arguments_parse(const char *const *words, size_t count, struct vmm_arguments *arguments,
                          struct vmm_files *files);
/* Takes a device that may be the VM's vsock. `cid` is its property guest-cid, or empty. */
void qemu_arguments_add_device(const char *driver, const char *cid, struct vmm_arguments *arguments);

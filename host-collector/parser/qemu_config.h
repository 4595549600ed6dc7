/* The file that QEMU's -readconfig names, which is where Incus, LXD and systemd-vmspawn put a VM's devices.
 * No I/O. */
#pragma once

#include "parser/vmm_arguments.h"

/* Takes the vsock device from the file's contents, unless the VM is known to have one already. */
void qemu_config_parse(const void *bytes, size_t size, struct vmm_arguments *arguments);

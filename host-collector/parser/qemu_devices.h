/* The disks, network cards and memory that QEMU's options describe. Options refer to each other in any order.
 */
#pragma once

#include "model/vm_config.h"

/* `name` has no dashes. `is_pc` says that the machine's own disk controller is IDE or SATA. */
void qemu_devices_take(const char *name, const char *argument, bool is_pc, struct vm_config *config);
/* Adds the network card that a PC has unless it is told otherwise. */
void qemu_devices_add_default_nic(const char *machine, struct vm_config *config);

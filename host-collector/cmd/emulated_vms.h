/* Finds the QEMUs that emulate this machine's own architecture, which discovery does not take for VMs. */
#pragma once

#include "privsep/vm_process.h"

/* `with_kvm` are the VMs that discovery has found. It reads command lines, so it can block. */
void emulated_vms_find(vm_process_vec *found, const vm_process_vec *with_kvm);

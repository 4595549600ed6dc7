/*
 * Asks the VMMs whose command lines do not say where their vsock device is, each through the control socket
 * that its command line names. They are all asked at once, and one that does not answer holds up no other.
 */
#pragma once

#include "privileged/discover/vm_names.h"

/*
 * Starts the queries that are due, and goes on with those of earlier calls. It waits up to `wait_ms` for the
 * VMMs that are asked for the first time. Returns whether a VM's `arguments` have changed.
 */
bool vmm_queries_run(const found_vm_vec *vms, int wait_ms);

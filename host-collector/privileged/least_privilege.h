/* Reduces the broker's capabilities to those that its plan needs. */
#pragma once

#include "privsep/plan.h"

/*
 * CAP_SYS_ADMIN is kept only in place of a capability that does not work: if the process was not given
 * CAP_PERFMON or CAP_BPF, or if the kernel refuses perf events without it, as Debian's and Ubuntu's do when
 * kernel.perf_event_paranoid is above 2. It is also kept where dialling a VM can mean entering its network
 * namespace (discover/vsock_namespace.h).
 */
int least_privilege_apply(const struct broker_plan *plan, struct error *error);

/* KVM's mediated vPMU, which hands the whole PMU to the guest that runs. */
#pragma once

#include "base/macros.h"

/* While it is on, any hardware event that counts guest mode makes new VMs fail to start: open none. */
bool host_vpmu_is_mediated(void);
/* The same, with the modules of another directory than /sys/module. */
bool host_vpmu_is_mediated_in(const char *modules);

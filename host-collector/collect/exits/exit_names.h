/* Names for the registers, ports and addresses behind exits. It does no I/O. */
#pragma once

#include "model/devices.h"

/* Sets the name: that of the guest's device, or else the architecture's. It stays empty if there is none. */
void exit_names_describe(struct list_row *detail, const device_range_vec *devices);

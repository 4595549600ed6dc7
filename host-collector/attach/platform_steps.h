/* The steps to take by hand for a VM that the system's libvirt does not manage. */
#pragma once

#include <stdio.h>

#include "collect/agents/fleet.h"

/* `agent` is the path of the static agent on this host. */
void platform_steps_print(FILE *out, const struct guest *guest, const char *agent);

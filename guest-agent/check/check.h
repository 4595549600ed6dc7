/* The agent's side of the checks: of the vPMU, and of the guest's settings. */
#pragma once

#include "server/service.h"

/* `vmperf-agent check`. Returns the exit status. */
int agent_check_command(int argc, char **argv);

/* The method "facts". */
extern const struct service facts_service;
/* The methods "devices" and "settings". */
extern const struct service machine_service;
/* The method "events". */
extern const struct service events_service;

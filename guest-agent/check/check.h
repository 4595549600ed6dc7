/* The agent's side of the vPMU check. */
#pragma once

#include "server/service.h"

/* `vmperf-agent check`. Returns the exit status. */
int agent_check_command(int argc, char **argv);

/* The method "facts". */
extern const struct service facts_service;
/* The method "events". */
extern const struct service events_service;

/* The checks before a measurement starts. Each returns 0 to go on, or an exit status, having said why. */
#pragma once

#include "collect/session/measured_vm.h"

/* After the first scan: are these the guests that were asked for? */
int preflight_check_guests(struct session_shared *shared, const struct fleet *fleet);
/* Once the agents have answered: can they count what was asked for? */
int preflight_check_agents(struct session_shared *shared, const struct fleet *fleet);

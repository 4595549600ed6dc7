/* What each of the collector's two processes may do. */
#pragma once

#include "privsep/broker.h"

/* The capabilities that the privileged process needs for a plan, one bit each. */
uint64_t rights_needed(const struct broker_plan *plan);
/* Gives up every capability and, if this process is root's, its user and groups. */
int privileges_drop(struct error *error);

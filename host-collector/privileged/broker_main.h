/* The process that keeps rights. It never reads a byte from a guest, and does not trust its caller. */
#pragma once

#include "privsep/broker.h"

/*
 * The whole life of the forked child, which must start with signals blocked: it reports that it is ready,
 * then answers requests until the channel closes. Returns its exit status.
 */
int privileged_run(const struct broker_plan *plan, int channel);

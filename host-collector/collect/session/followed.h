/* The VMs that a session measures although nobody chose them, because a chosen one waits for them. */
#pragma once

#include "analysis/snapshot.h"
#include "collect/agents/fleet.h"

/* Has the fleet take in the VMs for whose replies a target waited in this interval. */
void followed_vms_add(struct fleet *fleet, const struct snapshot *interval);

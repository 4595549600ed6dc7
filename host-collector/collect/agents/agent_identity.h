/* Checking, by a beacon, that the agent which answers for a guest is in that VM. Private to fleet/. */
#pragma once

#include "collect/agents/fleet.h"

/* Whether a beacon could tell which of two VMs has a CID. */
bool agent_identity_is_verifiable(struct guest *guest);

/* The link's `verify` hook, with the guest as its context. */
void agent_identity_verify(void *context);

/* Checking, by a beacon, that the agent which answers for a guest is in that VM. Private to fleet/. */
#pragma once

#include "collect/agents/fleet.h"

/* Whether a beacon could tell which of two VMs has a CID. */
bool proof_is_possible(struct guest *guest);

/* The link's `vet` hook, with the guest as its context. */
void proof_vet(void *context);

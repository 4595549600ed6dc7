/*
 * Measures this machine's PMU with workloads of known counts, on the calling thread, for some milliseconds.
 * Its events follow that thread alone and never count guest mode, so they take no counter from a VM.
 */
#pragma once

#include "model/facts.h"

/* Fills `machine` anew. It fails only for want of descriptors or memory, which says nothing about the PMU. */
int probe_machine(const struct probe_request *request, struct machine_facts *machine, struct error *error);
/* The same, taking it for granted that VMs run here. */
int probe_host(const struct probe_request *request, struct machine_facts *machine, struct error *error);

/* A glance: whether the settings are as they were, and instructions still fares as it did. */
bool probe_still_holds(const struct machine_facts *machine);

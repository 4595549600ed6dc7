/*
 * Tests this machine's PMU by running workloads with known counts on the calling thread for a few
 * milliseconds. Its events count only that thread and never guest mode, so they take no counter from a VM.
 */
#pragma once

#include "model/facts.h"

/* Overwrites `machine`. Fails only if descriptors or memory run out, which says nothing about the PMU. */
int probe_machine(const struct probe_request *request, struct machine_facts *machine, struct error *error);
/* The same, but assumes that this machine runs VMs. */
int probe_host(const struct probe_request *request, struct machine_facts *machine, struct error *error);

/* A quick check that the settings are unchanged and that `instructions` has the same outcome as before. */
bool probe_still_holds(const struct machine_facts *machine);

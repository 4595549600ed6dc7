/*
 * Tests this machine's PMU by running workloads with known counts on the calling thread for a few
 * milliseconds. Its events count only that thread and never guest mode, so they take no counter from a VM.
 */
#pragma once

#include "model/facts.h"

/*
 * Overwrites `machine`. Fails only if descriptors or memory run out, which says nothing about the PMU.
 * `is_crowded` says that events which are open may leave no counter that works. The probe then takes the PMU
 * for itself for a moment, one event at a time.
 */
int probe_machine(const struct probe_request *request, bool is_crowded, struct machine_facts *machine,
                  struct error *error);
/* Tries one event alone. */
void probe_one_event(const char *name, bool is_crowded, struct event_facts *event);

/* A quick check that the settings are unchanged and that `instructions` has the same outcome as before. */
bool probe_still_holds(const struct machine_facts *machine);

/* Beacons are markers that the host can observe: a cpuid instruction with a number that the host chose. */
#pragma once

#include "model/timeline.h"

/* Fills an empty reply. */
void beacon_answer(const struct beacon_request *request, struct beacon_reply *reply);

/*
 * Runs briefly on each CPU in this process's affinity mask, and calls `visit` there unless it is NULL. CPUs
 * that are reserved for other work, for example by isolcpus, are left alone.
 */
void beacon_visit_cpus(void (*visit)(void *context), void *context);

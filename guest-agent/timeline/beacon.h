/* Signs that the host can see: a cpuid with a number of its choice. */
#pragma once

#include "model/timeline.h"

/* Fills an empty reply. */
void beacon_answer(const struct beacon_request *request, struct beacon_reply *reply);

/*
 * Runs for a moment on each CPU of this process's affinity, and calls `visit` there unless it is NULL. CPUs
 * that are set apart for others, as by isolcpus, are left alone.
 */
void beacon_visit_cpus(void (*visit)(void *context), void *context);

/* Finds the processes that may be using a machine's counters. */
#pragma once

#include "model/facts.h"

/*
 * Fills `holders` with the processes that have the most perf events open, among those that the caller may
 * inspect. vmperf's own processes are left out, because they pin events only on request. This reads the link
 * of every descriptor, for up to a quarter of a second, so call it only when the result is needed. `root` is
 * prepended to /proc.
 */
void holders_find(const char *root, struct machine_facts *machine);

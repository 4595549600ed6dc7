/* Counts a VMM's exits with perf events on its threads, for the fallback without BPF. */
#pragma once

#include <stdbool.h>

/*
 * Whether a tracepoint's event on a vCPU thread is known to be safe from the deadlock of cpu_counters.h, for
 * this machine and release (as in uname). No harmless test could find that out.
 */
bool exit_counters_are_safe(const char *machine, const char *release);

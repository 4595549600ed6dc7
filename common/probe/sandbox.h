/* Finds out what restricts this process's use of perf_event_open. */
#pragma once

#include "model/facts.h"

/* Fills `privileged`, `seccomp` and `filtered`. Returns whether calling perf_event_open kills the caller. */
bool sandbox_examine(struct machine_facts *machine);

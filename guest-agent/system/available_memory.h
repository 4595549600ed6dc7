/* How much more memory the agent can take before the kernel has to swap, or to kill a process. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* The guest's MemAvailable less a reserve, or what is left below a limit of the agent's cgroups if that is
 * less. */
size_t available_memory(void);

/* What counting may take of the kernel's memory: 1/32 of all memory, a quarter of what is available, or 40
 * MB. */
size_t available_kernel_memory(void);

/* Fails if loading a BPF program would take more than three quarters of what is available. */
int available_memory_check_for_bpf(struct error *error);

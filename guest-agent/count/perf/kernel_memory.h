/* Bounds the kernel memory that per-task events take, for all collectors together. */
#pragma once

#include <sys/types.h>

#include "count/target/event_plan.h"

/*
 * Takes the memory for the plan's events on so many threads, or gives it back if `threads` is negative.
 * Returns false, and takes nothing, if that much is not left of available_kernel_memory.
 */
bool kernel_memory_reserve(const struct event_plan *plan, enum plan_part part, ssize_t threads);

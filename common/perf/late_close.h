/*
 * Closing the last perf event or BPF link of a tracepoint makes the kernel wait for every CPU, for tens of
 * milliseconds. This does it on a thread of its own, so that an event loop goes on.
 */
#pragma once

#include "base/vec.h"

/* Takes the descriptors, and leaves an empty vector. */
void late_close(int_vec *descriptors);

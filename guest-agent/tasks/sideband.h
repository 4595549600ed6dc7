/* Reads task events (perf's fork, exec, comm and exit records) from all CPUs, in time order. */
#pragma once

#include <uv.h>

#include "base/vec.h"
#include "tasks/task_event.h"

struct sideband;

/*
 * Follows all tasks if `task` is -1. Otherwise follows that task and its descendants, which needs fewer
 * privileges. `wake` is called when events may be pending. Returns NULL if it is not permitted.
 */
struct sideband *sideband_create(uv_loop_t *loop, const int_vec *cpus, pid_t task,
                                 void (*wake)(void *context), void *context);
void sideband_destroy(struct sideband *sideband);

/* Reopens the ring buffer of a CPU that has come online. */
void sideband_reopen(struct sideband *sideband, int cpu);

/* Calls `handle` for each event up to now, with the context that was given to sideband_create. */
void sideband_read(struct sideband *sideband, void (*handle)(void *context, const struct task_event *event));

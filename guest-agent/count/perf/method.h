/*
 * Counts each target with perf events of its own: per CPU for cgroups and the whole machine, and otherwise
 * per task. It is the fallback for where count/bpf cannot be used.
 */
#pragma once

#include <uv.h>

#include "count/target/counted_target.h"

/* Sets the method in `counting`. */
int perf_method_open(struct counting_context *counting, uv_loop_t *loop, const struct watch *watch,
                     struct error *error);

/* Counts from the kernel's own accounting, and with counters that all targets share. */
#pragma once

#include "count/bpf/loader.h"
#include "count/target/counted_target.h"

/* Fails if the watch has an event or a target that this method cannot count. */
int bpf_method_check(const struct counting_context *counting, const struct watch *watch, struct error *error);
/* Starts loading the programs, so that `done` can open the method. Returns NULL if they are loaded already.
 */
struct loader *bpf_method_prepare(uv_loop_t *loop, void (*done)(void *context), void *context);
/* Sets the method in `counting`. `loader` is what bpf_method_prepare returned. */
int bpf_method_open(struct counting_context *counting, uv_loop_t *loop, const struct watch *watch,
                    struct loader *loader, struct error *error);

/*
 * Samples the waits of a watch's targets at random moments, as often as its budget allows. Each sample is
 * taken in a thread of libuv's pool, and stands for the time until the next.
 */
#pragma once

#include "model/reading.h"
#include "tasks/selection.h"

struct wait_sampler;

struct wait_sampler_options {
    struct selection *selection; /* borrowed until wait_sampler_destroy */
    bool with_stacks;            /* without it, no function is named */
    /* Called from the loop when the first sample has been taken, or has failed. */
    void (*started)(void *context);
    void *context;
};

struct wait_sampler *wait_sampler_create(uv_loop_t *loop, const struct watch *watch,
                                         const struct wait_sampler_options *options);
/* NULL is ignored. */
void wait_sampler_destroy(struct wait_sampler *sampler);

/* Call it before the targets of a reading are read. */
void wait_sampler_read_guest(struct wait_sampler *sampler, struct guest_reading *reading);
void wait_sampler_read_target(struct wait_sampler *sampler, size_t target, struct target_reading *reading);
/* For a slot of --top that has a new name. */
void wait_sampler_restart_target(struct wait_sampler *sampler, size_t target);

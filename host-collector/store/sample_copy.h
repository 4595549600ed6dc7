/* A sample that owns its readings, and so outlasts the call that was given the original. */
#pragma once

#include "model/sample.h"

struct vm_readings {
    struct guest_reading guest;
    struct host_reading host;
    struct exits exits;
};

/* All zeroes is an empty one. */
struct sample_copy {
    struct sample sample;
    VEC(struct vm_readings) readings;
};

/* Replaces what it holds. */
void sample_copy_keep(struct sample_copy *copy, const struct sample *sample);
void sample_copy_deinit(struct sample_copy *copy);

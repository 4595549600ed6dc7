/* Divides the memory that the guest has available among the parts of a profile. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* All in bytes, except `table_divisor`. */
struct memory_limits {
    size_t available; /* what the rest was derived from */
    size_t rings;     /* of all CPUs together */
    size_t batch;     /* of each of the two batches */
    size_t symbolizer;
    /* The tables of stacks, names, mappings and threads get their usual limits divided by this. */
    size_t table_divisor;
};

/* Fails if `available` is too little for any profile. */
int memory_limits_choose(struct memory_limits *limits, size_t available, struct error *error);

/* The most that a profile with these limits takes. */
size_t memory_limits_total(const struct memory_limits *limits);

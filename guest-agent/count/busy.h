/* The time that this machine's CPUs were not idle. A CPU-wide clock event counts their idle time too. */
#pragma once

#include "base/macros.h"

struct busy_sample {
    uint64_t time_ns; /* CLOCK_MONOTONIC */
    uint64_t idle_ns; /* of all CPUs, in steps of a clock tick */
    size_t cpus;      /* online */
};

/* All zeroes is one that has had no sample. */
struct busy_meter {
    struct busy_sample last;
    int64_t owed_ns; /* at most 0: how far the coarse idle time has run ahead */
};

/* `text` is /proc/stat, and `tick_ns` its unit. It leaves the time alone. */
bool busy_parse(const char *text, uint64_t tick_ns, struct busy_sample *sample);
bool busy_read(struct busy_sample *sample);

/* The busy time since the last sample; 0 for the first, and across a change in the number of CPUs. */
uint64_t busy_advance(struct busy_meter *meter, struct busy_sample sample);

/* Measures how long this machine's CPUs were not idle. A CPU-wide clock event would include idle time. */
#pragma once

#include "base/macros.h"

enum {
    BUSY_CPUS_MAX = 256
};

struct busy_sample {
    uint64_t time_ns;  /* CLOCK_MONOTONIC */
    uint64_t idle_ns;  /* summed over all CPUs; the resolution is one clock tick */
    size_t cpus;       /* online */
    uint64_t steal_ns; /* summed over all CPUs */
    uint64_t switches;
    /* By CPU number, as far as they go. */
    struct {
        uint32_t idle_ms, steal_ms;
    } by_cpu[BUSY_CPUS_MAX];
};

/* A zeroed struct is a meter without a sample. */
struct busy_meter {
    struct busy_sample last;
    int64_t carry_ns; /* zero or negative: idle time that the coarse counter reported too early */
};

/* Parses `text`, the contents of /proc/stat, whose unit is `tick_ns`. Does not set `sample->time_ns`. */
bool busy_parse(const char *text, uint64_t tick_ns, struct busy_sample *sample);
bool busy_read(struct busy_sample *sample);

/* Returns the busy time since the last sample, or 0 for the first sample and if the CPU count changed. */
uint64_t busy_advance(struct busy_meter *meter, struct busy_sample sample);

/* The steal between two samples that hit running tasks. The rest hit CPUs that were waking up. */
struct running_steal {
    uint64_t least_ns;  /* it must have, because the CPU was not idle for that long */
    uint64_t likely_ns; /* if steal falls evenly on busy and idle time */
    uint64_t most_ns;   /* it can have, because the CPU was busy for that long */
};

struct running_steal busy_running_steal(const struct busy_sample *before, const struct busy_sample *now);

/* The collector's metrics about itself. */
#pragma once

#include "views/prometheus/metrics.h"
#include "views/prometheus/series.h"

struct health {
    uint64_t started_wall_ns, interval_ns;
    bool has_config, reload_failed;
    uint64_t reloads; /* tried */
    uint64_t messages_dropped;
};

/* Appends whole families. It reads this process's use of CPU, memory and descriptors from the kernel. */
void health_write(const struct health *health, const struct metrics *metrics, struct series *series);

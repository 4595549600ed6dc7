/* Follows the limits on memory and I/O of the cgroups that a target's processes are in. */
#pragma once

#include "model/reading.h"
#include "resources/cgroup_limits.h"
#include "tasks/selection.h"

/* All zeroes is a meter that has not been read. */
struct limit_meter {
    struct cgroup_limits limits;
    uint64_t listed_ns, read_ns;
    uint64_t stalled_ns; /* the target's times that a shortage of memory can be in, at the last reading */
};

void limit_meter_deinit(struct limit_meter *meter);

/* Sets `io_quotas` and `memory_limits` in a reading that has its times. `hierarchy` may be NULL. */
void limit_meter_read(struct limit_meter *meter, const struct cgroup_hierarchy *hierarchy,
                      const struct selection *selection, size_t target, struct target_reading *reading);

#include "count/times/limits.h"

#include <limits.h>

#include "base/clock.h"
#include "system/containers.h"

enum {
    LISTING_MS = 2000,
    PROCESSES_ASKED = 16,
    /* A target that was stalled for less than one part in this many needs no explanation. */
    LEAST_STALL_DIVISOR = 50,
};

void limit_meter_deinit(struct limit_meter *meter)
{
    cgroup_limits_deinit(&meter->limits);
}

static void list_cgroups(struct limit_meter *meter, const struct cgroup_hierarchy *hierarchy,
                         const struct selection *selection, size_t target)
{
    cgroup_limits_forget(&meter->limits);
    meter->limits.name_row = containers_name_cgroup;
    size_t cursor = 0;
    struct tracked_process *process;
    for (size_t i = 0; i < PROCESSES_ASKED && (process = selection_next_process(selection, target, &cursor));
         i++) {
        char path[CGROUP_PATH_SIZE], folder[PATH_MAX];
        if (cgroup_mounts_path_of(hierarchy, process->pid, path) &&
            TEXT_FORMAT(folder, "%s%s", hierarchy->mount, path))
            cgroup_limits_follow(&meter->limits, hierarchy->mount, folder);
    }
}

void limit_meter_read(struct limit_meter *meter, const struct cgroup_hierarchy *hierarchy,
                      const struct selection *selection, size_t target, struct target_reading *reading)
{
    if (!hierarchy || hierarchy->options[0])
        return;
    uint64_t now_ns = clock_monotonic_ns(), span_ns = meter->read_ns ? now_ns - meter->read_ns : 0;
    uint64_t stalled_ns = quantity_or_zero(reading->io_wait_ns) + quantity_or_zero(reading->blocked_ns) +
                          quantity_or_zero(reading->kernel_ns);
    bool was_stalled = quantity_rise(meter->stalled_ns, stalled_ns) > span_ns / LEAST_STALL_DIVISOR;
    if (!meter->read_ns || (was_stalled && now_ns >= meter->listed_ns + LISTING_MS * NS_PER_MS)) {
        list_cgroups(meter, hierarchy, selection, target);
        meter->listed_ns = now_ns;
    }
    cgroup_limits_read_io(&meter->limits, span_ns);
    if (was_stalled)
        cgroup_limits_read_memory(&meter->limits, span_ns);
    meter->read_ns = now_ns;
    meter->stalled_ns = stalled_ns;
    list_total_read(&meter->limits.io_quotas, true, &reading->io_quotas);
    list_total_read(&meter->limits.memory_limits, true, &reading->memory_limits);
}

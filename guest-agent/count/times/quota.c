#include "count/times/quota.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"

enum {
    LISTING_MS = 2000,
    PROCESSES_ASKED = 32,
    CGROUPS_MAX = 32
};

void quota_meter_deinit(struct quota_meter *meter)
{
    VEC_EACH(cgroup, &meter->cgroups)
        free(cgroup->path);
    VEC_FREE(&meter->cgroups);
}

static uint64_t statistic(const char *text, const char *name, uint64_t unit_ns)
{
    const char *line = strstr(text, name);
    return line ? strtoull(line + strlen(name), NULL, 10) * unit_ns : 0;
}

/* Returns false if the cgroup has gone, or has no CPU controller. */
static bool read_cgroup(const struct cgroup_hierarchy *hierarchy, struct watched_quota *cgroup)
{
    char text[1024];
    file_read(text, sizeof text, "%s%s/cpu.stat", hierarchy->mount, cgroup->path);
    cgroup->throttled_ns = statistic(text, "throttled_usec ", 1000) + statistic(text, "throttled_time ", 1);
    cgroup->usage_ns = statistic(text, "usage_usec ", 1000);
    return strstr(text, "throttled_") != NULL;
}

/* A cgroup is followed even without a quota, so that one that is set later is noticed at once. */
static void add_with_ancestors(struct quota_meter *meter, const struct cgroup_hierarchy *hierarchy,
                               char *path)
{
    for (char *slash; path[0] && path[1] && (slash = strrchr(path, '/')); *slash = '\0') {
        VEC_EACH(known, &meter->cgroups)
            if (text_equal(known->path, path))
                return;
        struct watched_quota cgroup = {.path = path};
        if (meter->cgroups.count < CGROUPS_MAX && read_cgroup(hierarchy, &cgroup)) {
            cgroup.path = memory_copy_string(path);
            VEC_PUSH(&meter->cgroups, cgroup);
        }
    }
}

static void list_cgroups(struct quota_meter *meter, const struct cgroup_hierarchy *hierarchy,
                         const struct selection *selection, size_t target)
{
    quota_meter_deinit(meter);
    size_t cursor = 0;
    struct tracked_process *process;
    for (int i = 0; i < PROCESSES_ASKED && (process = selection_next_process(selection, target, &cursor));
         i++) {
        char path[CGROUP_PATH_SIZE];
        if (cgroup_mounts_path_of(hierarchy, process->pid, path))
            add_with_ancestors(meter, hierarchy, path);
    }
}

const char *quota_meter_read(struct quota_meter *meter, const struct cgroup_hierarchy *hierarchy,
                             const struct selection *selection, size_t target, struct quota_span *span)
{
    /* Without a mounted hierarchy, quotas may still be set from outside this mount namespace. */
    *span =
        (struct quota_span){.throttled_ns = hierarchy || !file_exists("/proc/self/cgroup") ? 0 : UNMEASURED};
    if (!hierarchy)
        return meter->worst;
    VEC_EACH(cgroup, &meter->cgroups) {
        struct watched_quota before = *cgroup;
        read_cgroup(hierarchy, cgroup);
        uint64_t throttled_ns = quantity_rise(before.throttled_ns, cgroup->throttled_ns);
        if (throttled_ns > span->throttled_ns) {
            *span = (struct quota_span){throttled_ns, quantity_rise(before.usage_ns, cgroup->usage_ns)};
            TEXT_COPY(meter->worst, cgroup->path);
        }
    }
    uint64_t now_ns = clock_monotonic_ns();
    if ((meter->stale && meter->cgroups.count == 0) || now_ns >= meter->listed_ns + LISTING_MS * NS_PER_MS) {
        list_cgroups(meter, hierarchy, selection, target);
        meter->listed_ns = now_ns;
        meter->stale = false;
    }
    return meter->worst;
}

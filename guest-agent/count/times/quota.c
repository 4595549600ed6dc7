#include "count/times/quota.h"

#include <limits.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "system/containers.h"

enum {
    LISTING_MS = 2000,
    /* The second applies once some of the first have been throttled. */
    PROCESSES_ASKED = 32,
    PROCESSES_ASKED_MAX = 512,
    DEPTHS = 16,
};

static void forget_cgroups(struct quota_meter *meter)
{
    VEC_EACH(cgroup, &meter->cgroups)
        free(cgroup->path);
    VEC_FREE(&meter->cgroups);
}

void quota_meter_deinit(struct quota_meter *meter)
{
    forget_cgroups(meter);
    VEC_FREE(&meter->quotas);
    VEC_FREE(&meter->quotas_before);
}

static const char *folder_of(const struct cgroup_hierarchy *hierarchy, const char *path,
                             char folder[PATH_MAX])
{
    text_format(folder, PATH_MAX, "%s%s", hierarchy->mount, path);
    return folder;
}

/* A cgroup is followed even without a quota, so that one that is set later is noticed at once. */
static void add_with_ancestors(struct quota_meter *meter, const struct cgroup_hierarchy *hierarchy,
                               char *path, size_t most)
{
    for (char *slash, folder[PATH_MAX]; path[0] && path[1] && (slash = strrchr(path, '/')); *slash = '\0') {
        VEC_EACH(known, &meter->cgroups)
            if (text_equal(known->path, path))
                return;
        struct cpu_throttling now;
        if (meter->cgroups.count < most &&
            cpu_quota_read_throttling(folder_of(hierarchy, path, folder), &now) == 0 && now.has_controller)
            VEC_PUSH(&meter->cgroups, ((struct watched_quota){memory_copy_string(path), now}));
    }
}

static void list_cgroups(struct quota_meter *meter, const struct cgroup_hierarchy *hierarchy,
                         const struct selection *selection, size_t target)
{
    forget_cgroups(meter);
    size_t cursor = 0, most = PROCESSES_ASKED;
    struct tracked_process *process;
    for (size_t i = 0; i < most && (process = selection_next_process(selection, target, &cursor)); i++) {
        char path[CGROUP_PATH_SIZE];
        size_t known = meter->cgroups.count;
        if (cgroup_mounts_path_of(hierarchy, process->pid, path))
            add_with_ancestors(meter, hierarchy, path, most);
        for (; known < meter->cgroups.count; known++)
            if (meter->cgroups.items[known].last.throttled_ns && (meter->was_throttled || !meter->listed_ns))
                most = PROCESSES_ASKED_MAX;
    }
    meter->was_throttled = meter->stale = false;
}

static struct list_row note_throttling(struct quota_meter *meter, const char *path, const char *folder,
                                       uint64_t throttled_ns)
{
    struct list_row row = {
        ROW_CGROUP, .figures = {throttled_ns, [QUOTA_NS] = UNMEASURED, [QUOTA_PERIOD_NS] = UNMEASURED}};
    containers_name_cgroup(&row, path);
    cpu_quota_read(folder, &row.figures[QUOTA_NS], &row.figures[QUOTA_PERIOD_NS]);
    list_add(&meter->quotas, &row, LIST_ROWS_MAX);
    meter->was_throttled = true;
    return row;
}

static size_t depth_of(const char *path)
{
    size_t depth = 0;
    for (; (path = strchr(path, '/')); path++)
        depth++;
    return MIN(depth, (size_t)DEPTHS - 1);
}

/* Siblings, such as containers, add up. A parent's quota stops the same threads as theirs. */
static struct quota_span read_cgroups(struct quota_meter *meter, const struct cgroup_hierarchy *hierarchy)
{
    struct quota_span by_depth[DEPTHS] = {0}, worst = {0};
    uint64_t most_ns = 0;
    VEC_EACH(cgroup, &meter->cgroups) {
        char folder[PATH_MAX];
        struct cpu_throttling before = cgroup->last;
        cpu_quota_read_throttling(folder_of(hierarchy, cgroup->path, folder), &cgroup->last);
        uint64_t throttled_ns = quantity_rise(before.throttled_ns, cgroup->last.throttled_ns);
        if (!throttled_ns)
            continue;
        struct quota_span *sum = &by_depth[depth_of(cgroup->path)];
        sum->throttled_ns += throttled_ns;
        sum->usage_ns += quantity_rise(before.usage_ns, cgroup->last.usage_ns);
        worst = sum->throttled_ns > worst.throttled_ns ? *sum : worst;
        struct list_row row = note_throttling(meter, cgroup->path, folder, throttled_ns);
        meter->worst = throttled_ns > most_ns ? row : meter->worst;
        most_ns = MAX(most_ns, throttled_ns);
    }
    return worst;
}

struct quota_span quota_meter_read(struct quota_meter *meter, const struct cgroup_hierarchy *hierarchy,
                                   const struct selection *selection, size_t target)
{
    /* Without a mounted hierarchy, quotas may still be set from outside this mount namespace. */
    meter->quotas.is_measured = hierarchy || !file_exists("/proc/self/cgroup");
    if (!hierarchy)
        return (struct quota_span){.throttled_ns = meter->quotas.is_measured ? 0 : UNMEASURED};
    struct quota_span span = read_cgroups(meter, hierarchy);
    list_drop_idle(&meter->quotas, &meter->quotas_before);
    uint64_t now_ns = clock_monotonic_ns();
    if ((meter->stale && meter->cgroups.count == 0) || now_ns >= meter->listed_ns + LISTING_MS * NS_PER_MS) {
        list_cgroups(meter, hierarchy, selection, target);
        meter->listed_ns = now_ns;
    }
    return span;
}

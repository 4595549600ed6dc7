#include "system/cgroup_mounts.h"

#include <limits.h>
#include <mntent.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"

static bool has_option(const char *options, const char *option)
{
    return hasmntopt(&(struct mntent){.mnt_opts = (char *)options}, option) != NULL;
}

/* Prefer the perf_event hierarchy, then the hierarchies that systemd keeps its units in, then the rest. */
static int preference(const struct cgroup_hierarchy *hierarchy)
{
    if (hierarchy->has_perf_event)
        return 0;
    return !hierarchy->options[0] ? 1 : has_option(hierarchy->options, "name=systemd") ? 2 : 3;
}

static int compare_preference(const void *left, const void *right)
{
    return preference(left) - preference(right);
}

void cgroup_mounts_read(cgroup_hierarchy_vec *hierarchies, const char *mounts)
{
    AUTO_FCLOSE FILE *file = fopen(mounts, "re");
    struct mntent entry;
    char line[PATH_MAX];
    bool perf_on_v1 = false;
    while (file && getmntent_r(file, &entry, line, sizeof line)) {
        bool v1 = text_equal(entry.mnt_type, "cgroup");
        struct cgroup_hierarchy hierarchy = {.has_perf_event =
                                                 v1 && has_option(entry.mnt_opts, "perf_event")};
        if ((!v1 && !text_equal(entry.mnt_type, "cgroup2")) || !TEXT_COPY(hierarchy.mount, entry.mnt_dir))
            continue;
        TEXT_COPY(hierarchy.options, v1 ? entry.mnt_opts : "");
        perf_on_v1 |= hierarchy.has_perf_event;
        VEC_PUSH(hierarchies, hierarchy);
    }
    VEC_EACH(hierarchy, hierarchies)
        hierarchy->has_perf_event |= !perf_on_v1 && !hierarchy->options[0];
    VEC_SORT(hierarchies, compare_preference);
}

bool cgroup_mounts_has_units(const struct cgroup_hierarchy *hierarchy)
{
    return preference(hierarchy) < 3;
}

const struct cgroup_hierarchy *cgroup_mounts_find(const cgroup_hierarchy_vec *hierarchies,
                                                  const char *controller)
{
    const struct cgroup_hierarchy *unified = NULL;
    VEC_EACH(hierarchy, hierarchies) {
        if (has_option(hierarchy->options, controller))
            return hierarchy;
        unified = hierarchy->options[0] ? unified : hierarchy;
    }
    return unified;
}

bool cgroup_mounts_path_of(const struct cgroup_hierarchy *hierarchy, pid_t pid, char path[CGROUP_PATH_SIZE])
{
    char text[8192];
    file_read(text, sizeof text, "/proc/%d/cgroup", pid);
    /* Each line is "NUMBER:CONTROLLER,...:PATH", with no controllers on v2. */
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        const char *first = line ? strsep(&controllers, ",") : NULL;
        if (first && (first[0] ? has_option(hierarchy->options, first) : !hierarchy->options[0]))
            return text_copy(path, CGROUP_PATH_SIZE, line);
    }
    return false;
}

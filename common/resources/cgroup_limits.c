#include "resources/cgroup_limits.h"

#include <limits.h>

#include "base/file.h"
#include "base/text.h"
#include "model/disks.h"
#include "resources/statistics.h"

/* Reclaim keeps a cgroup this near to its limit. */
#define NEAR_LIMIT 0.95

enum {
    CGROUPS_MAX = 64,
    IO_FILE_SIZE = 8192,
    LINE_SIZE = 256,
};

void cgroup_limits_forget(struct cgroup_limits *limits)
{
    VEC_EACH(cgroup, &limits->cgroups)
        free(cgroup->folder);
    VEC_FREE(&limits->cgroups);
}

void cgroup_limits_deinit(struct cgroup_limits *limits)
{
    cgroup_limits_forget(limits);
    VEC_FREE(&limits->io_counts);
    list_total_deinit(&limits->io_quotas);
    list_total_deinit(&limits->memory_limits);
}

void cgroup_limits_follow(struct cgroup_limits *limits, const char *mount, const char *folder)
{
    char path[PATH_MAX], start[8];
    TEXT_COPY(path, folder);
    for (char *slash; strlen(path) > strlen(mount) + 1 && (slash = strrchr(path, '/')); *slash = '\0') {
        VEC_EACH(known, &limits->cgroups)
            if (text_equal(known->folder, path))
                return;
        if (limits->cgroups.count < CGROUPS_MAX)
            VEC_PUSH(&limits->cgroups,
                     ((struct limited_cgroup){memory_copy_string(path), strlen(mount),
                                              file_read(start, sizeof start, "%s/io.max", path) > 0}));
    }
}

/* Copies the line that starts with the same word as `like`, which is a device's number. */
static void find_line(const char *text, const char *like, char line[LINE_SIZE])
{
    size_t length = strcspn(like, " ") + 1;
    while (*text && strncmp(text, like, length) != 0)
        text = strchr(text, '\n') ? strchr(text, '\n') + 1 : "";
    text_format(line, LINE_SIZE, "%.*s", (int)strcspn(text, "\n"), text);
}

static void name_row(const struct cgroup_limits *limits, const struct limited_cgroup *cgroup,
                     struct list_row *row)
{
    (limits->name_row ? limits->name_row : row_name_path)(row, cgroup->folder + cgroup->mount_length);
}

static void count_io(const struct cgroup_limits *limits, const struct limited_cgroup *cgroup,
                     struct list *counts)
{
    char settings[IO_FILE_SIZE], statistics[IO_FILE_SIZE], used[LINE_SIZE], *rest = settings;
    file_read(settings, sizeof settings, "%s/io.max", cgroup->folder);
    file_read(statistics, sizeof statistics, "%s/io.stat", cgroup->folder);
    for (const char *line; (line = strsep(&rest, "\n")) && *line;) {
        find_line(statistics, line, used);
        for (enum disk_limit kind = 0; kind < LIMIT_KINDS; kind++) {
            const struct disk_limit_names *names = &disk_limit_names[kind];
            uint64_t limit = names->cgroup ? statistics_find(line, names->cgroup) : UNMEASURED;
            if (limit == UNMEASURED)
                continue;
            struct list_row *row = VEC_ADD(counts), path;
            name_row(limits, cgroup, &path);
            *row = (struct list_row){
                ROW_LIMIT, kind,
                .figures = {quantity_or_zero(statistics_find(used, names->cgroup_statistic)), [LIMIT_VALUE] =
                                                                                                  limit}};
            char name[2 * ROW_NAME_SIZE];
            TEXT_FORMAT(name, "%s on %.*s of %s", names->cgroup, (int)strcspn(line, " "), line, path.name);
            text_abridge(row->name, sizeof row->name, name);
        }
    }
}

void cgroup_limits_read_io(struct cgroup_limits *limits, uint64_t span_ns)
{
    struct list counts = {0};
    VEC_EACH(cgroup, &limits->cgroups)
        if (cgroup->has_io_limit)
            count_io(limits, cgroup, &counts);
    struct list rises = list_take_rises(&limits->io_counts, counts);
    VEC_EACH(row, &rises) {
        row->amount = disk_limit_is_reached(row->figures[LIMIT_VALUE], row->amount, span_ns) ? span_ns : 0;
        list_total_add(&limits->io_quotas, row);
    }
    VEC_FREE(&rises);
}

static uint64_t if_reached(const char *folder, const char *file, int64_t used)
{
    int64_t limit;
    return file_read_number(&limit, "%s/%s", folder, file) && (double)used >= NEAR_LIMIT * (double)limit
               ? (uint64_t)limit
               : UNMEASURED;
}

void cgroup_limits_read_memory(struct cgroup_limits *limits, uint64_t span_ns)
{
    VEC_EACH(cgroup, &limits->cgroups) {
        int64_t used, swapped = 0;
        if (!file_read_number(&used, "%s/memory.current", cgroup->folder))
            continue;
        /* Reclaim can overshoot, and what it pushed out comes back slowly. */
        file_read_number(&swapped, "%s/memory.swap.current", cgroup->folder);
        used += swapped;
        struct list_row row = {
            ROW_CGROUP,
            .figures = {span_ns, [MEMORY_MAX_BYTES] = if_reached(cgroup->folder, "memory.max", used),
                        [MEMORY_HIGH_BYTES] = if_reached(cgroup->folder, "memory.high", used)}};
        if (row.figures[MEMORY_MAX_BYTES] == UNMEASURED && row.figures[MEMORY_HIGH_BYTES] == UNMEASURED)
            continue;
        name_row(limits, cgroup, &row);
        list_total_add(&limits->memory_limits, &row);
    }
}

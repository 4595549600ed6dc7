#include "select/cgroup.h"

#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"

enum {
    DEPTH_MAX = 32,
    PROCESS_LIST_SIZE_MAX = 16 << 20
};

static bool has_option(const char *options, const char *option)
{
    return hasmntopt(&(struct mntent){.mnt_opts = (char *)options}, option) != NULL;
}

/* Returns the rest of `path` after `directory`, or NULL if `path` is not that directory or below it. */
static const char *below(const char *path, const char *directory)
{
    const char *rest = text_after(path, directory);
    return rest && (!*rest || *rest == '/') ? rest : NULL;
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

static void read_hierarchies(struct cgroup *cgroup, const char *mounts)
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
        VEC_PUSH(&cgroup->hierarchies, hierarchy);
    }
    VEC_EACH(hierarchy, &cgroup->hierarchies)
        hierarchy->has_perf_event |= !perf_on_v1 && !hierarchy->options[0];
    VEC_SORT(&cgroup->hierarchies, compare_preference);
}

static void set_unit(struct cgroup *cgroup, const char *name)
{
    static const char *const suffixes[] = {".service", ".scope", ".slice", ".socket", ".mount", ".swap"};
    const char *dot = strrchr(name, '.');
    bool has_suffix = dot && text_find(suffixes, ARRAY_COUNT(suffixes), dot) >= 0;
    TEXT_FORMAT(cgroup->unit, "%s%s", name, has_suffix ? "" : ".service");
    TEXT_FORMAT(cgroup->path, "/system.slice/%s", cgroup->unit);
}

static void set_path(struct cgroup *cgroup, const char *typed)
{
    char copy[SELECTOR_ARGUMENT_SIZE];
    TEXT_COPY(copy, typed);
    /* A full file system path also selects the hierarchy. */
    for (size_t i = 0; i < cgroup->hierarchies.count; i++) {
        const char *rest = below(typed, cgroup->hierarchies.items[i].mount);
        if (rest) {
            TEXT_COPY(copy, rest);
            cgroup->hierarchies.items[0] = cgroup->hierarchies.items[i];
            cgroup->hierarchies.count = 1;
        }
    }
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));)
        if (part[0] && !text_equal(part, "."))
            TEXT_APPEND(cgroup->path, "/%s", part);
}

void cgroup_init(struct cgroup *cgroup, const struct selector *selector, const char *mounts)
{
    *cgroup = (struct cgroup){.fd = -1};
    read_hierarchies(cgroup, mounts);
    if (selector->kind == TARGET_UNIT)
        set_unit(cgroup, selector->argument);
    else
        set_path(cgroup, selector->argument);
}

void cgroup_deinit(struct cgroup *cgroup)
{
    if (cgroup->fd >= 0)
        close(cgroup->fd);
    VEC_FREE(&cgroup->hierarchies);
}

static int open_directory(int parent, const char *path)
{
    return openat(parent, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int open_path(const struct cgroup_hierarchy *hierarchy, const char *path)
{
    char whole[PATH_MAX];
    TEXT_FORMAT(whole, "%s%s", hierarchy->mount, path);
    return open_directory(AT_FDCWD, whole);
}

static DIR *list_directory(int fd)
{
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory && fd >= 0)
        close(fd);
    return directory;
}

static const char *next_child(DIR *directory)
{
    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        if (entry->d_type == DT_DIR && !text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            return entry->d_name;
    return NULL;
}

/*
 * Searches only slices, where the system's units are. Other directories hold the units of users and
 * containers, which can have the same names.
 */
static bool search_unit(struct cgroup *cgroup, const struct cgroup_hierarchy *hierarchy, const char *slice,
                        int depth)
{
    AUTO_CLOSEDIR DIR *directory = list_directory(open_path(hierarchy, slice));
    for (const char *name; (name = next_child(directory));) {
        char path[sizeof cgroup->path];
        if (!TEXT_FORMAT(path, "%s/%s", slice, name))
            continue;
        if (text_equal(name, cgroup->unit))
            return TEXT_COPY(cgroup->path, path);
        if (depth < DEPTH_MAX && text_ends_with(name, ".slice") &&
            search_unit(cgroup, hierarchy, path, depth + 1))
            return true;
    }
    return false;
}

static bool is_same_file(int one, int other)
{
    struct stat left, right;
    if (one < 0 || other < 0)
        return one == other;
    return fstat(one, &left) == 0 && fstat(other, &right) == 0 && left.st_dev == right.st_dev &&
           left.st_ino == right.st_ino;
}

bool cgroup_locate(struct cgroup *cgroup)
{
    const struct cgroup_hierarchy *found = NULL;
    AUTO_CLOSE int fd = -1;
    for (size_t i = 0; fd < 0 && i < cgroup->hierarchies.count; i++) {
        found = &cgroup->hierarchies.items[i];
        fd = open_path(found, cgroup->path);
        if (fd < 0 && (errno == EMFILE || errno == ENFILE))
            return false;
        if (fd < 0 && cgroup->unit[0] && preference(found) < 3 && search_unit(cgroup, found, "", 0))
            fd = open_path(found, cgroup->path);
    }
    if (is_same_file(fd, cgroup->fd))
        return false;
    if (cgroup->fd >= 0)
        close(cgroup->fd);
    cgroup->fd = scope_take_fd(&fd);
    cgroup->hierarchy = cgroup->fd >= 0 ? found : NULL;
    /* Only the machine's root cgroup has release_agent (v1) or lacks cgroup.events (v2). */
    cgroup->is_root = cgroup->hierarchy && !cgroup->path[0] &&
                      (found->options[0] ? faccessat(cgroup->fd, "release_agent", F_OK, 0) == 0
                                         : faccessat(cgroup->fd, "cgroup.events", F_OK, 0) < 0);
    return true;
}

void cgroup_watch(const struct cgroup *cgroup, int inotify_fd)
{
    VEC_EACH(hierarchy, &cgroup->hierarchies) {
        if (hierarchy != cgroup->hierarchies.items && preference(hierarchy) == 3)
            break;
        char path[PATH_MAX];
        TEXT_FORMAT(path, "%s%s", hierarchy->mount, cgroup->path);
        for (char *slash; (slash = strrchr(path + strlen(hierarchy->mount), '/'));) {
            *slash = '\0';
            if (inotify_add_watch(inotify_fd, path, IN_CREATE | IN_DELETE | IN_ONLYDIR) >= 0)
                break;
        }
    }
}

static void list_below(int fd, int depth, byte_vec *text, int_vec *pids)
{
    AUTO_CLOSEDIR DIR *directory = list_directory(fd);
    if (!directory)
        return;
    AUTO_CLOSE int list = openat(dirfd(directory), "cgroup.procs", O_RDONLY | O_CLOEXEC);
    if (list >= 0 && file_read_fd(list, PROCESS_LIST_SIZE_MAX, text) == 0)
        for (char *rest = (char *)text->items, *line; (line = strsep(&rest, "\n")) && *line;)
            VEC_PUSH(pids, (int)strtol(line, NULL, 10));
    for (const char *name; depth < DEPTH_MAX && (name = next_child(directory));)
        list_below(open_directory(dirfd(directory), name), depth + 1, text, pids);
}

void cgroup_list(const struct cgroup *cgroup, int_vec *pids)
{
    byte_vec text = {0};
    pids->count = 0;
    if (cgroup->fd >= 0)
        list_below(open_directory(cgroup->fd, "."), 0, &text, pids);
    VEC_FREE(&text);
}

bool cgroup_contains(const struct cgroup *cgroup, pid_t pid)
{
    char text[8192];
    if (!cgroup->hierarchy || file_read(text, sizeof text, "/proc/%d/cgroup", pid) <= 0)
        return false;
    /* Each line is "NUMBER:CONTROLLER,...:PATH", with no controllers on v2. */
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (!line)
            continue;
        const char *first = strsep(&controllers, ","), *options = cgroup->hierarchy->options;
        if (first[0] ? has_option(options, first) : !options[0])
            return below(line, cgroup->path) != NULL;
    }
    return false;
}

#include "tasks/cgroup.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/scope.h"
#include "system/containers.h"

enum {
    DEPTH_MAX = 32,
    OFFERED_DEPTH_MAX = 5,
    /* Shorter ones, such as "db", are likely to be names. */
    ID_PREFIX_MIN = 4,
    PROCESS_LIST_SIZE_MAX = 16 << 20
};

/* Returns the rest of `path` after `directory`, or NULL if `path` is not that directory or below it. */
static const char *below(const char *path, const char *directory)
{
    const char *rest = text_after(path, directory);
    return rest && (!*rest || *rest == '/') ? rest : NULL;
}

static void set_unit(struct cgroup *cgroup, const char *name)
{
    static const char *const suffixes[] = {".service", ".scope", ".slice", ".socket", ".mount", ".swap"};
    const char *dot = strrchr(name, '.');
    bool has_suffix = dot && text_find(suffixes, ARRAY_COUNT(suffixes), dot) >= 0;
    const char *suffix = has_suffix ? dot : ".service";
    int stem = (int)(has_suffix ? (size_t)(dot - name) : strlen(name));
    TEXT_FORMAT(cgroup->unit, "%.*s%s", stem, name, suffix);
    /* "getty" and "getty@" both take "getty@tty1". */
    if (strcspn(name, "@") + 1 >= (size_t)stem)
        TEXT_FORMAT(cgroup->instances, "%.*s@*%s", MIN(stem, (int)strcspn(name, "@")), name, suffix);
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
    *cgroup = (struct cgroup){.kind = selector->kind};
    cgroup_mounts_read(&cgroup->hierarchies, mounts);
    cgroup->has_several_hierarchies = cgroup->hierarchies.count > 1;
    if (selector->kind == TARGET_UNIT)
        set_unit(cgroup, selector->argument);
    else if (selector->kind != TARGET_CGROUP ||
             (selector->argument[0] == '*' && !strchr(selector->argument, '/')))
        TEXT_COPY(cgroup->name, selector->argument);
    else
        set_path(cgroup, selector->argument);
    while (cgroup->unit[0] && cgroup->hierarchies.count > 0 &&
           !cgroup_mounts_has_units(&cgroup->hierarchies.items[cgroup->hierarchies.count - 1]))
        cgroup->hierarchies.count--;
}

static void forget_matches(struct cgroup *cgroup)
{
    VEC_EACH(match, &cgroup->matches)
        free(match->path);
    VEC_FREE(&cgroup->matches);
}

void cgroup_deinit(struct cgroup *cgroup)
{
    forget_matches(cgroup);
    map_deinit(&cgroup->ids);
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

/* systemd's names have backslashes, and a name such as "a[1]" is also compared literally. */
static bool name_matches(const char *glob, const char *name)
{
    return glob[0] && (text_equal(glob, name) || fnmatch(glob, name, FNM_NOESCAPE) == 0);
}

enum step {
    STEP_AWAY,
    STEP_TOWARDS,
    STEP_MATCH
};

static enum step judge_container(const struct cgroup *cgroup, const char *folder)
{
    struct container_id id;
    char name[CONTAINER_NAME_SIZE];
    if (!container_id_of_cgroup(folder, &id) || (id.is_pod && cgroup->kind != TARGET_POD))
        return STEP_TOWARDS;
    if (!id.is_pod && cgroup->kind == TARGET_POD)
        return STEP_AWAY;
    if (strlen(cgroup->name) >= ID_PREFIX_MIN && text_after(id.text, cgroup->name))
        return STEP_MATCH;
    if (!containers_find_name(&id, name))
        return STEP_AWAY;
    const char *slash = id.is_pod && !strchr(cgroup->name, '/') ? strchr(name, '/') : NULL;
    return name_matches(cgroup->name, slash ? slash + 1 : name) ? STEP_MATCH : STEP_AWAY;
}

/*
 * Where the directory `name` at this depth leads. Units are looked for only in slices: other directories hold
 * the units of users and containers, which can have the same names.
 */
static enum step judge_step(const struct cgroup *cgroup, const char *name, int depth)
{
    if (cgroup->kind == TARGET_CONTAINER || cgroup->kind == TARGET_POD)
        return judge_container(cgroup, name);
    if (cgroup->name[0])
        return name_matches(cgroup->name, name) ? STEP_MATCH : STEP_TOWARDS;
    if (cgroup->unit[0] && (name_matches(cgroup->unit, name) || name_matches(cgroup->instances, name)))
        return STEP_MATCH;
    if (cgroup->unit[0])
        return text_ends_with(name, ".slice") ? STEP_TOWARDS : STEP_AWAY;
    char parts[CGROUP_PATH_SIZE], *rest = parts, *glob = NULL;
    TEXT_COPY(parts, cgroup->path);
    for (int i = 0; i < depth + 2; i++)
        glob = strsep(&rest, "/");
    return !glob || !name_matches(glob, name) ? STEP_AWAY : rest ? STEP_TOWARDS : STEP_MATCH;
}

static bool takes_root(const struct cgroup *cgroup)
{
    return !cgroup->unit[0] && !cgroup->path[0] && !cgroup->name[0];
}

static void add_match(struct cgroup *cgroup, const char *path, int parent, const char *name)
{
    struct stat status;
    if (cgroup->matches.count < CGROUP_MATCHES_MAX && fstatat(parent, name, &status, 0) == 0)
        VEC_PUSH(&cgroup->matches, ((struct cgroup_match){memory_copy_string(path), status.st_ino}));
}

/* Returns false if it ran out of descriptors, and so learned nothing. */
static bool search(struct cgroup *cgroup, const char *parent, int depth, int inotify_fd)
{
    char path[PATH_MAX];
    TEXT_FORMAT(path, "%s%s", cgroup->hierarchy->mount, parent);
    if (inotify_fd >= 0)
        inotify_add_watch(inotify_fd, path, IN_CREATE | IN_DELETE | IN_ONLYDIR);
    AUTO_CLOSEDIR DIR *directory = list_directory(open_directory(AT_FDCWD, path));
    bool complete = directory || (errno != EMFILE && errno != ENFILE);
    if (directory && takes_root(cgroup))
        add_match(cgroup, "", dirfd(directory), ".");
    for (const char *name; directory && (name = next_child(directory));) {
        enum step step = judge_step(cgroup, name, depth);
        if (step == STEP_AWAY || !text_format(path, CGROUP_PATH_SIZE, "%s/%s", parent, name))
            continue;
        if (step == STEP_MATCH)
            add_match(cgroup, path, dirfd(directory), name);
        else if (depth < DEPTH_MAX)
            complete &= search(cgroup, path, depth + 1, inotify_fd);
    }
    return complete;
}

static bool has_same_matches(const struct cgroup *one, const struct cgroup *other)
{
    bool same = one->hierarchy == other->hierarchy && one->matches.count == other->matches.count;
    for (size_t i = 0; same && i < one->matches.count; i++)
        same = one->matches.items[i].inode == other->matches.items[i].inode;
    return same;
}

bool cgroup_locate(struct cgroup *cgroup, int inotify_fd)
{
    struct cgroup found = *cgroup;
    bool complete = true;
    memset(&found.matches, 0, sizeof found.matches);
    for (size_t i = 0; found.matches.count == 0 && i < found.hierarchies.count; i++) {
        found.hierarchy = &found.hierarchies.items[i];
        complete &= search(&found, "", 0, inotify_fd);
    }
    found.hierarchy = found.matches.count > 0 ? found.hierarchy : NULL;
    bool changed = complete && !has_same_matches(cgroup, &found);
    forget_matches(changed ? cgroup : &found);
    if (!changed)
        return false;
    *cgroup = found;
    /* Only the machine's root cgroup has release_agent (v1) or lacks cgroup.events (v2). */
    const struct cgroup_hierarchy *hierarchy = cgroup->hierarchy;
    cgroup->is_root = hierarchy && takes_root(cgroup) &&
                      (hierarchy->options[0] ? file_exists("%s/release_agent", hierarchy->mount)
                                             : !file_exists("%s/cgroup.events", hierarchy->mount));
    return true;
}

int cgroup_open(const struct cgroup *cgroup, const struct cgroup_match *match)
{
    return open_path(cgroup->hierarchy, match->path);
}

struct listing {
    byte_vec text;
    int_vec *pids;
    struct map ids;
    bool is_threaded;
};

static void list_below(int fd, int depth, struct listing *listing)
{
    AUTO_CLOSEDIR DIR *directory = list_directory(fd);
    struct stat status;
    if (!directory || fstat(dirfd(directory), &status) < 0)
        return;
    map_put(&listing->ids, status.st_ino, listing);
    AUTO_CLOSE int list = openat(dirfd(directory), "cgroup.procs", O_RDONLY | O_CLOEXEC);
    if (list >= 0 && file_read_fd(list, PROCESS_LIST_SIZE_MAX, &listing->text) == 0)
        for (char *rest = (char *)listing->text.items, *line; (line = strsep(&rest, "\n")) && *line;)
            VEC_PUSH(listing->pids, (int)strtol(line, NULL, 10));
    else
        listing->is_threaded |= depth == 0 && errno == EOPNOTSUPP;
    for (const char *name; depth < DEPTH_MAX && (name = next_child(directory));)
        list_below(open_directory(dirfd(directory), name), depth + 1, listing);
}

bool cgroup_list(struct cgroup *cgroup, int_vec *pids)
{
    struct listing listing = {.pids = pids};
    pids->count = 0;
    VEC_EACH(match, &cgroup->matches)
        list_below(cgroup_open(cgroup, match), 0, &listing);
    VEC_FREE(&listing.text);
    if (!listing.is_threaded)
        map_deinit(&listing.ids);
    bool changed = listing.ids.count != cgroup->ids.count;
    size_t cursor = 0;
    for (const struct map_entry *entry; (entry = map_next(&listing.ids, &cursor));)
        changed |= !cgroup_has_id(cgroup, entry->key);
    map_deinit(&cgroup->ids);
    cgroup->ids = listing.ids;
    cgroup->is_threaded = listing.is_threaded;
    return changed;
}

static bool takes_path(const struct cgroup *cgroup, const char *path)
{
    char parts[CGROUP_PATH_SIZE], *rest = parts;
    TEXT_COPY(parts, path + (path[0] == '/'));
    enum step step = takes_root(cgroup) ? STEP_MATCH : STEP_TOWARDS;
    for (int depth = 0; rest && step == STEP_TOWARDS; depth++)
        step = judge_step(cgroup, strsep(&rest, "/"), depth);
    return step == STEP_MATCH;
}

bool cgroup_contains(const struct cgroup *cgroup, pid_t pid, const char *moved_to)
{
    /* A move does not say which hierarchy it is in, but it is all that is left of a process that has gone. */
    if (moved_to && !cgroup->has_several_hierarchies)
        return takes_path(cgroup, moved_to);
    char path[CGROUP_PATH_SIZE];
    VEC_EACH(hierarchy, &cgroup->hierarchies) {
        if (cgroup->hierarchy && hierarchy != cgroup->hierarchy)
            continue;
        if (!cgroup_mounts_path_of(hierarchy, pid, path))
            return moved_to && takes_path(cgroup, moved_to);
        if (takes_path(cgroup, path))
            return true;
    }
    return false;
}

static void offer_below(const struct cgroup *cgroup, const struct cgroup_hierarchy *hierarchy,
                        const char *parent, int depth, void (*offer)(void *context, const char *name),
                        void *context)
{
    AUTO_CLOSEDIR DIR *directory = list_directory(open_path(hierarchy, parent));
    for (const char *name; (name = next_child(directory));) {
        char path[CGROUP_PATH_SIZE], unit[NAME_MAX + 1];
        TEXT_FORMAT(path, "%s/%s", parent, name);
        TEXT_COPY(unit, name);
        if (text_ends_with(unit, ".service"))
            *strrchr(unit, '.') = '\0';
        struct container_id id;
        char container[CONTAINER_NAME_SIZE];
        if (cgroup->kind == TARGET_UNIT || cgroup->kind == TARGET_CGROUP)
            offer(context, cgroup->unit[0] ? unit : cgroup->name[0] ? name : path);
        else if (container_id_of_cgroup(name, &id) && id.is_pod == (cgroup->kind == TARGET_POD) &&
                 containers_find_name(&id, container))
            offer(context, container);
        if (depth < OFFERED_DEPTH_MAX && (!cgroup->unit[0] || text_ends_with(name, ".slice")))
            offer_below(cgroup, hierarchy, path, depth + 1, offer, context);
    }
}

void cgroup_offer_names(const struct cgroup *cgroup, void (*offer)(void *context, const char *name),
                        void *context)
{
    VEC_EACH(hierarchy, &cgroup->hierarchies)
        offer_below(cgroup, hierarchy, "", 0, offer, context);
}

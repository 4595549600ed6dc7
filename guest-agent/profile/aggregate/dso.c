#include "profile/aggregate/dso.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/scope.h"

enum {
    OPEN_DSOS_MAX = 2048,
    OPEN_AHEAD_MAX = OPEN_DSOS_MAX / 2,
    /* Limits on searching all processes' root directories: per file, and per profile. */
    FILE_SEARCHES_MAX = 3,
    SEARCHES_MAX = 256,
};

struct dso *dso_create(const struct code_file *file)
{
    struct dso *dso = NEW(struct dso);
    dso->file = file;
    dso->fd = dso->root = dso->debug_fd = dso->jitdump_fd = -1;
    return dso;
}

static void replace_fd(int *fd, int other)
{
    if (*fd >= 0)
        close(*fd);
    *fd = other;
}

void dso_destroy(struct dso *dso)
{
    if (!dso)
        return;
    replace_fd(&dso->fd, -1);
    replace_fd(&dso->root, -1);
    replace_fd(&dso->debug_fd, -1);
    replace_fd(&dso->jitdump_fd, -1);
    map_deinit(&dso->addresses);
    map_deinit(&dso->inlined);
    VEC_FREE(&dso->pending);
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&dso->placeholders, &cursor));)
        free(entry->value);
    map_deinit(&dso->placeholders);
    free(dso);
}

static uint64_t version_of_file(int fd)
{
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return 0;
    int64_t identity[] = {(int64_t)status.st_ino, status.st_size, status.st_mtim.tv_sec,
                          status.st_mtim.tv_nsec};
    return map_hash(MAP_HASH_START, identity, sizeof identity);
}

/* The module that was loaded last is listed first. */
static uint64_t version_of_kernel(void)
{
    char newest[64];
    file_read(newest, sizeof newest, "/proc/modules");
    return map_hash(MAP_HASH_START, newest, strcspn(newest, " "));
}

static void open_elf(struct dso *dso, struct dso_cache *cache, const struct file_location *location)
{
    if (cache->open_count >= OPEN_DSOS_MAX) {
        error_format(&dso->failure, 0, "%d other files are open", OPEN_DSOS_MAX);
        return;
    }
    replace_fd(&dso->root, dso_open_root(location));
    dso->fd = dso->file->kind == CODE_VDSO ? dso_open_vdso() : dso_open_mapped_file(location, dso->root);
    if (dso->fd < 0 && errno == ENOENT && dso->searches < FILE_SEARCHES_MAX &&
        cache->searches < SEARCHES_MAX) {
        dso->searches++;
        cache->searches++;
        replace_fd(&dso->root, -1);
        dso->fd = dso_open_in_any_root(dso->file, &dso->root);
    }
    dso->failure = (struct error){0};
    cache->open_count += dso->fd >= 0;
    if (dso->fd >= 0)
        return;
    if (errno == ENOENT)
        error_format(&dso->failure, 0,
                     "its process has exited, and the file was deleted or its root directory is gone");
    else
        error_format(&dso->failure, errno, "cannot open it");
    replace_fd(&dso->root, -1);
}

void dso_open_ahead(struct dso *dso, struct dso_cache *cache, const struct file_location *location)
{
    if (dso->file->kind != CODE_ELF || dso->opened_ahead || dso->last_pid ||
        cache->open_count >= OPEN_AHEAD_MAX)
        return;
    dso->opened_ahead = true;
    dso->root = dso_open_root(location);
    dso->fd = dso_open_mapped_file(location, dso->root);
    cache->open_count += dso->fd >= 0;
    if (dso->fd < 0)
        replace_fd(&dso->root, -1);
}

/* A JIT maps the file while it is still empty, and an empty file cannot be opened. */
static void open_jitdump(struct dso *dso)
{
    if (dso->jitdump.file && dso->jitdump_fd < 0)
        dso->jitdump_fd = dso_open_mapped_file(&dso->jitdump, dso->root);
}

void dso_set_jitdump(struct dso *dso, const struct file_location *location)
{
    if (dso->jitdump.file)
        return;
    dso->jitdump = *location;
    dso->used_in_batch = 0;
    open_jitdump(dso);
}

/*
 * The map file is opened anew each time, because it may appear late or be rewritten. If it has been deleted,
 * the open one stays in use.
 */
static void open_jit_map(struct dso *dso, const struct file_location *location)
{
    if (dso->root < 0) {
        dso->owner = jit_owner_of(location->pid);
        dso->root = dso_open_root(location);
    }
    struct error error;
    int fd = dso_open_jit_map(dso->owner, dso->root, &error);
    if (fd < 0 && error.code == ENOENT && dso->owner.forked_from)
        fd = dso_open_jit_map((struct jit_owner){.pid = dso->owner.forked_from, .uid = dso->owner.uid},
                              dso->root, &error);
    if (fd >= 0)
        replace_fd(&dso->fd, fd);
    else if (dso->fd < 0 && error.code != ENOENT)
        dso->failure = error;
    open_jitdump(dso);
}

bool dso_refresh(struct dso *dso, struct dso_cache *cache, const struct file_location *location)
{
    enum code_kind kind = dso->file->kind;
    if (dso->broken || kind == CODE_UNKNOWN)
        return false;
    if (kind == CODE_JIT)
        open_jit_map(dso, location);
    else if (kind != CODE_KERNEL && dso->fd < 0 && location->pid != dso->last_pid)
        open_elf(dso, cache, location);
    dso->last_pid = location->pid;

    uint64_t version = kind == CODE_KERNEL ? version_of_kernel()
                                           : version_of_file(dso->fd) + version_of_file(dso->jitdump_fd);
    bool changed = version != dso->version;
    dso->version = version;
    dso->changed |= changed;
    return changed;
}

static int load_kernel(struct dso *dso, struct symbolizer *symbolizer, struct error *error)
{
    /* The privileges of the process that opens the file decide whether it shows addresses. */
    AUTO_CLOSE int fd = open("/proc/kallsyms", O_RDONLY | O_CLOEXEC);
    struct dso_info info;
    if (fd < 0)
        return error_errno(error, errno, "/proc/kallsyms");
    if (symbolizer_load(symbolizer, dso->id, DSO_KERNEL, fd, &info, error) < 0)
        return -1;
    return info.usable ? 0 : error_set(error, "/proc/kallsyms hides its addresses (kernel.kptr_restrict)");
}

static int load_elf(struct dso *dso, struct symbolizer *symbolizer, struct error *error)
{
    struct dso_info info;
    if (symbolizer_load(symbolizer, dso->id, DSO_ELF, dso->fd, &info, error) < 0)
        return -1;
    if (!info.usable)
        return error_set(error, "it is not a valid ELF file");
    dso->identity = info.identity;
    if (dso->debug_fd >= 0)
        return MIN(symbolizer_add_debug(symbolizer, dso->id, dso->debug_fd, error), 0);
    for (unsigned place = 0; info.stripped && dso->root >= 0 && place < DEBUG_FILE_PLACES; place++) {
        AUTO_CLOSE int fd =
            dso_open_debug_file(place, dso->file->path, &info.identity.build_id, info.debug_link, dso->root);
        int taken = fd < 0 ? 0 : symbolizer_add_debug(symbolizer, dso->id, fd, error);
        if (taken < 0)
            return -1;
        if (taken) {
            dso->debug_fd = scope_take_fd(&fd);
            break;
        }
    }
    replace_fd(&dso->root, -1);
    return 0;
}

static int load_jit(struct dso *dso, struct symbolizer *symbolizer, struct error *error)
{
    struct dso_info info;
    if (dso->fd >= 0 && symbolizer_load(symbolizer, dso->id, DSO_JIT, dso->fd, &info, error) < 0)
        return -1;
    return dso->jitdump_fd < 0
               ? 0
               : symbolizer_load(symbolizer, dso->id, DSO_JITDUMP, dso->jitdump_fd, &info, error);
}

static int load(struct dso *dso, struct dso_cache *cache, struct error *error)
{
    struct symbolizer *symbolizer = &cache->symbolizer;
    enum code_kind kind = dso->file->kind;
    if (dso->id && dso->generation == symbolizer->generation && !dso->changed)
        return 0;
    /* The kernel and a JIT map are updated in place. An overwritten ELF file is loaded as a new one. */
    if (!dso->id || (kind != CODE_KERNEL && kind != CODE_JIT))
        dso->id = ++cache->last_id;
    dso->generation = symbolizer->generation;
    dso->changed = false;
    if (kind == CODE_JIT)
        return load_jit(dso, symbolizer, error);
    return kind == CODE_KERNEL ? load_kernel(dso, symbolizer, error) : load_elf(dso, symbolizer, error);
}

bool dso_find_symbols(struct dso *dso, struct dso_cache *cache, const uint64_t *addresses, size_t count,
                      struct symbol_details details, struct symbol_result *results)
{
    if (dso->broken || (dso->fd < 0 && dso->jitdump_fd < 0 && dso->file->kind != CODE_KERNEL))
        return false;
    for (;;) {
        /*
         * A child may crash because of a file that it parsed earlier, so only blame this file if the child
         * was new.
         */
        bool fresh = !cache->symbolizer.child;
        struct error error;
        details.inlined &= !dso->lost_inlined;
        bool is_loaded = load(dso, cache, &error) == 0;
        if (is_loaded &&
            symbolizer_find(&cache->symbolizer, dso->id, addresses, count, details, results, &error) == 0)
            return true;
        if (is_loaded && details.inlined && dso->file->kind == CODE_ELF && (fresh || error.code != EPIPE)) {
            dso->lost_inlined = true;
        } else if (fresh || error.code != EPIPE) {
            dso->failure = error;
            dso->broken = true;
            return false;
        }
    }
}

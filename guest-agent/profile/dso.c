#include "profile/dso.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/scope.h"

enum {
    OPEN_SOURCES_MAX = 2048,
    /* Of all processes' roots: for one file, and in one profile. */
    FILE_SEARCHES_MAX = 3,
    SEARCHES_MAX = 256,
};

struct source *source_create(const struct code_file *file)
{
    struct source *source = NEW(struct source);
    source->file = file;
    source->fd = source->root = source->debug_fd = -1;
    return source;
}

static void replace_fd(int *fd, int other)
{
    if (*fd >= 0)
        close(*fd);
    *fd = other;
}

void source_destroy(struct source *source)
{
    if (!source)
        return;
    replace_fd(&source->fd, -1);
    replace_fd(&source->root, -1);
    replace_fd(&source->debug_fd, -1);
    map_deinit(&source->names);
    VEC_FREE(&source->questions);
    free(source);
}

static uint64_t version_of_file(int fd)
{
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return 0;
    int64_t facts[] = {(int64_t)status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    return map_hash(MAP_HASH_START, facts, sizeof facts);
}

/* The module that was loaded last is listed first. */
static uint64_t version_of_kernel(void)
{
    char newest[64];
    file_read(newest, sizeof newest, "/proc/modules");
    return map_hash(MAP_HASH_START, newest, strcspn(newest, " "));
}

static void open_elf(struct source *source, struct library *library, const struct sighting *where)
{
    if (library->open_count >= OPEN_SOURCES_MAX) {
        error_format(&source->trouble, 0, "%d other files are open", OPEN_SOURCES_MAX);
        return;
    }
    replace_fd(&source->root, opener_root(where));
    source->fd = source->file->kind == CODE_VDSO ? opener_vdso() : opener_mapped_file(where, source->root);
    if (source->fd < 0 && errno == ENOENT && source->searches < FILE_SEARCHES_MAX &&
        library->searches < SEARCHES_MAX) {
        source->searches++;
        library->searches++;
        replace_fd(&source->root, -1);
        source->fd = opener_search_roots(source->file, &source->root);
    }
    source->trouble = (struct error){0};
    library->open_count += source->fd >= 0;
    if (source->fd >= 0)
        return;
    if (errno == ENOENT)
        error_format(&source->trouble, 0,
                     "its process ended first, and it is deleted or in a root that is gone");
    else
        error_format(&source->trouble, errno, "cannot open it");
    replace_fd(&source->root, -1);
}

/* A map is looked for each time: it may come late, or be written anew. One that is deleted stays in use. */
static void open_jit_map(struct source *source, const struct sighting *where)
{
    if (source->root < 0) {
        source->owner = opener_jit_owner(where->pid);
        source->root = opener_root(where);
    }
    struct error error;
    int fd = opener_jit_map(source->owner, source->root, &error);
    if (fd >= 0)
        replace_fd(&source->fd, fd);
    else if (source->fd < 0 && error.code != ENOENT)
        source->trouble = error;
}

bool source_refresh(struct source *source, struct library *library, const struct sighting *where)
{
    enum code_kind kind = source->file->kind;
    if (source->broken || kind == CODE_NAMELESS)
        return false;
    if (kind == CODE_JIT)
        open_jit_map(source, where);
    else if (kind != CODE_KERNEL && source->fd < 0 && where->pid != source->last_pid)
        open_elf(source, library, where);
    source->last_pid = where->pid;

    uint64_t version = kind == CODE_KERNEL ? version_of_kernel() : version_of_file(source->fd);
    bool changed = version != source->version;
    source->version = version;
    source->changed |= changed;
    return changed;
}

static int load_kernel(struct source *source, struct symbolizer *symbolizer, struct error *error)
{
    /* Whether it shows addresses is settled here, by the rights of who opens it. */
    AUTO_CLOSE int fd = open("/proc/kallsyms", O_RDONLY | O_CLOEXEC);
    struct source_facts facts;
    if (fd < 0)
        return error_errno(error, errno, "/proc/kallsyms");
    if (symbolizer_load(symbolizer, source->number, SOURCE_KERNEL, fd, &facts, error) < 0)
        return -1;
    return facts.usable ? 0 : error_set(error, "/proc/kallsyms hides its addresses (kernel.kptr_restrict)");
}

static int load_elf(struct source *source, struct symbolizer *symbolizer, struct error *error)
{
    struct source_facts facts;
    if (symbolizer_load(symbolizer, source->number, SOURCE_ELF, source->fd, &facts, error) < 0)
        return -1;
    if (!facts.usable)
        return error_set(error, "it is not a sound ELF file");
    if (facts.stripped && source->root >= 0)
        source->debug_fd = opener_debug_file(&facts.build_id, source->root);
    replace_fd(&source->root, -1);
    return source->debug_fd < 0 ? 0
                                : symbolizer_add_debug(symbolizer, source->number, source->debug_fd, error);
}

static int load(struct source *source, struct library *library, struct error *error)
{
    struct symbolizer *symbolizer = &library->symbolizer;
    enum code_kind kind = source->file->kind;
    if (source->number && source->generation == symbolizer->generation && !source->changed)
        return 0;
    /* The kernel and a JIT are brought up to date; an ELF file that was overwritten is another file. */
    if (!source->number || (kind != CODE_KERNEL && kind != CODE_JIT))
        source->number = ++library->last_number;
    source->generation = symbolizer->generation;
    source->changed = false;
    struct source_facts facts;
    if (kind == CODE_JIT)
        return symbolizer_load(symbolizer, source->number, SOURCE_JIT, source->fd, &facts, error);
    return kind == CODE_KERNEL ? load_kernel(source, symbolizer, error) : load_elf(source, symbolizer, error);
}

bool source_find(struct source *source, struct library *library, const uint64_t *addresses, size_t count,
                 struct symbol_answer *answers)
{
    if (source->broken || (source->fd < 0 && source->file->kind != CODE_KERNEL))
        return false;
    for (;;) {
        /* A child that has parsed other files may die of them, so only a fresh one's death is this file's
         * fault. */
        bool fresh = !library->symbolizer.child;
        struct error error;
        if (load(source, library, &error) == 0 &&
            symbolizer_find(&library->symbolizer, source->number, addresses, count, answers, &error) == 0)
            return true;
        if (fresh || error.code != EPIPE) {
            source->trouble = error;
            source->broken = true;
            return false;
        }
    }
}

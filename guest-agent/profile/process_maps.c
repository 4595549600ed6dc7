#include "profile/process_maps.h"

#include <inttypes.h>
#include <signal.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/scope.h"
#include "base/text.h"

enum {
    SPACES_MAX = 32768,
    MAPPINGS_MAX = 1 << 19,
    SPACE_MAPPINGS_MAX = 8192,
    FILES_MAX = 16384,
    JITS_MAX = 1024,
    MAPS_SIZE_MAX = 16 << 20,
};

static struct code_file *add_file(struct spaces *spaces, enum code_kind kind, const char *path,
                                  uint64_t inode)
{
    if (spaces->files.count >= FILES_MAX) {
        spaces->met_limit = true;
        return NULL;
    }
    size_t length = strlen(path) - (text_ends_with(path, " (deleted)") ? strlen(" (deleted)") : 0);
    struct code_file *file = memory_allocate(1, sizeof *file + length + 1);
    file->id = (uint32_t)spaces->files.count;
    file->kind = kind;
    file->inode = inode;
    memcpy(file->path, path, length);
    VEC_PUSH(&spaces->files, file);
    return file;
}

void spaces_init(struct spaces *spaces, bool inherit_targets)
{
    *spaces = (struct spaces){.inherit_targets = inherit_targets};
    spaces->kernel = add_file(spaces, CODE_KERNEL, "[kernel]", 0);
}

static void clear_mappings(struct spaces *spaces, struct space *space)
{
    spaces->mapping_count -= space->mappings.count;
    VEC_FREE(&space->mappings);
}

static void destroy_space(struct spaces *spaces, struct space *space)
{
    if (space)
        clear_mappings(spaces, space);
    free(space);
}

void spaces_deinit(struct spaces *spaces)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&spaces->by_pid, &cursor));)
        destroy_space(spaces, entry->value);
    map_deinit(&spaces->by_pid);
    map_deinit(&spaces->files_by_hash);
    VEC_EACH(file, &spaces->files)
        free(*file);
    VEC_FREE(&spaces->files);
    VEC_FREE(&spaces->ended);
}

static struct space *find_or_add(struct spaces *spaces, pid_t pid)
{
    struct space *space = map_get(&spaces->by_pid, (uint32_t)pid);
    if (space)
        return space;
    if (spaces->by_pid.count >= SPACES_MAX) {
        spaces->met_limit = true;
        return NULL;
    }
    space = NEW(struct space);
    space->pid = pid;
    map_put(&spaces->by_pid, (uint32_t)pid, space);
    return space;
}

/* Memory that a JIT compiler may write code to. Those that map it twice name a memfd: .NET, PCRE, Erlang. */
static bool is_anonymous(const char *path)
{
    static const char *const prefixes[] = {
        "//anon", "/dev/zero", "/anon_hugepage", "/SYSV",      "[anon",
        "[heap]", "[stack",    "/memfd:vmem",    "/memfd:jit", "/memfd:doublemapper"};
    for (size_t i = 0; i < ARRAY_COUNT(prefixes); i++)
        if (text_after(path, prefixes[i]))
            return true;
    return !path[0];
}

static struct code_file *file_of(struct spaces *spaces, const struct perf_record *record)
{
    const char *path = record->name;
    enum code_kind kind = path[0] == '/' ? CODE_ELF : CODE_NAMELESS;
    if (text_equal(path, "[vdso]") && record->mapping.start > UINT32_MAX)
        kind = CODE_VDSO;
    uint64_t identity[] = {kind, record->mapping.major, record->mapping.minor, record->mapping.inode};
    uint64_t key = map_hash(map_hash(MAP_HASH_START, identity, sizeof identity), path, strlen(path));
    struct code_file *file = map_get(&spaces->files_by_hash, key);
    if (!file && (file = add_file(spaces, kind, path, record->mapping.inode)))
        map_put(&spaces->files_by_hash, key, file);
    return file;
}

/* The index of the first mapping that ends after the address. */
static size_t first_after(const struct space *space, uint64_t address)
{
    size_t first = 0;
    for (size_t end = space->mappings.count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (space->mappings.items[middle].end <= address)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

const struct mapping *space_find(const struct space *space, uint64_t address)
{
    size_t index = first_after(space, address);
    bool inside = index < space->mappings.count && space->mappings.items[index].start <= address;
    return inside ? &space->mappings.items[index] : NULL;
}

/* The kernel does not tell of munmap, so a new mapping takes the place of whatever it overlaps. */
static void insert_mapping(struct spaces *spaces, struct space *space, struct mapping added)
{
    VEC_RESERVE(&space->mappings, space->mappings.count + 2);
    struct mapping *items = space->mappings.items, pieces[3];
    size_t first = first_after(space, added.start), end = first, count = 0;
    while (end < space->mappings.count && items[end].start < added.end)
        end++;
    if (end > first && items[first].start < added.start)
        pieces[count++] =
            (struct mapping){items[first].start, added.start, items[first].offset, items[first].file};
    pieces[count++] = added;
    if (end > first && items[end - 1].end > added.end) {
        struct mapping last = items[end - 1];
        pieces[count++] =
            (struct mapping){added.end, last.end, last.offset + added.end - last.start, last.file};
    }
    memmove(items + first + count, items + end, (space->mappings.count - end) * sizeof *items);
    memcpy(items + first, pieces, count * sizeof *items);
    space->mappings.count += count - (end - first);
    spaces->mapping_count += count - (end - first);
}

static void note_mapping(struct spaces *spaces, struct space *space, const struct perf_record *record)
{
    struct mapping mapping = {record->mapping.start, record->mapping.start + record->mapping.length,
                              record->mapping.offset, NULL};
    if (spaces->mapping_count >= MAPPINGS_MAX || space->mappings.count >= SPACE_MAPPINGS_MAX)
        spaces->met_limit = true;
    else if (mapping.end > mapping.start &&
             (is_anonymous(record->name) || (mapping.file = file_of(spaces, record))))
        insert_mapping(spaces, space, mapping);
}

static void note_fork(struct spaces *spaces, pid_t pid, pid_t parent_pid)
{
    destroy_space(spaces, map_remove(&spaces->by_pid, (uint32_t)pid));
    const struct space *parent = map_get(&spaces->by_pid, (uint32_t)parent_pid);
    struct space *space = find_or_add(spaces, pid);
    if (!space)
        return;
    space->parent = parent_pid;
    space->attached = true;
    if (!parent)
        return;
    TEXT_COPY(space->comm, parent->comm);
    if (spaces->inherit_targets)
        space->targets = parent->targets;
    space->known = parent->known && spaces->mapping_count + parent->mappings.count <= MAPPINGS_MAX;
    for (size_t i = 0; space->known && i < parent->mappings.count; i++)
        VEC_PUSH(&space->mappings, parent->mappings.items[i]);
    spaces->mapping_count += space->mappings.count;
}

static void note_name(struct spaces *spaces, struct space *space, const struct perf_record *record)
{
    TEXT_COPY(space->comm, record->name);
    if (record->misc & PERF_RECORD_MISC_COMM_EXEC) {
        clear_mappings(spaces, space);
        space->jit = NULL;
        space->known = true;
    }
}

void spaces_note(struct spaces *spaces, const struct perf_record *record)
{
    pid_t pid = (pid_t)record->pid;
    bool first_thread = record->pid == record->tid;
    struct space *space;
    if (pid <= 0)
        return;
    if (record->type == PERF_RECORD_FORK && first_thread)
        note_fork(spaces, pid, (pid_t)record->other_pid);
    else if (record->type == PERF_RECORD_EXIT && first_thread && spaces->ended.count < SPACES_MAX)
        VEC_PUSH(&spaces->ended, pid);
    else if (record->type == PERF_RECORD_COMM && first_thread && (space = find_or_add(spaces, pid)))
        note_name(spaces, space, record);
    else if (record->type == PERF_RECORD_MMAP2 && (space = find_or_add(spaces, pid)))
        note_mapping(spaces, space, record);
}

static bool is_gone(pid_t pid)
{
    return kill(pid, 0) < 0 && errno == ESRCH;
}

void spaces_doubt(struct spaces *spaces)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&spaces->by_pid, &cursor));) {
        struct space *space = entry->value;
        space->known = false;
        if (is_gone(space->pid))
            VEC_PUSH(&spaces->ended, space->pid);
    }
}

void spaces_sweep(struct spaces *spaces)
{
    /* A process goes on without its first thread. It is kept one round more, for its last records. */
    size_t kept = 0;
    VEC_EACH(pid, &spaces->ended) {
        bool gone = is_gone(abs(*pid));
        if (gone && *pid < 0)
            destroy_space(spaces, map_remove(&spaces->by_pid, (uint32_t)(-*pid)));
        else
            spaces->ended.items[kept++] = gone ? -*pid : abs(*pid);
    }
    spaces->ended.count = kept;
}

static void parse_maps_line(struct spaces *spaces, struct space *space, const char *line)
{
    struct perf_record record = {0};
    char permissions[5];
    uint64_t end;
    int path = 0;
    /* NOLINTNEXTLINE(cert-err34-c): the kernel wrote these numbers */
    sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n", &record.mapping.start, &end,
           permissions, &record.mapping.offset, &record.mapping.major, &record.mapping.minor,
           &record.mapping.inode, &path);
    if (!path || !strchr(permissions, 'x'))
        return;
    record.mapping.length = end - record.mapping.start;
    record.name = line + path;
    note_mapping(spaces, space, &record);
}

static bool read_maps(struct spaces *spaces, struct space *space, pid_t task)
{
    byte_vec bytes = {0};
    bool read = file_read_all(&bytes, MAPS_SIZE_MAX, "/proc/%d/maps", task) == 0 && bytes.count > 0;
    for (char *text = (char *)bytes.items, *line; read && (line = strsep(&text, "\n"));)
        parse_maps_line(spaces, space, line);
    VEC_FREE(&bytes);
    return read;
}

static void read_process(struct spaces *spaces, struct space *space)
{
    struct proc_stat stat;
    if (!proc_read_stat(space->pid, &stat)) {
        /* It ended with no exec that was seen, so it ran its parent's code. */
        if (space->parent && !space->mappings.count && proc_read_stat(space->parent, &stat)) {
            TEXT_COPY(space->comm, stat.comm);
            read_maps(spaces, space, space->parent);
        }
        VEC_PUSH(&spaces->ended, space->pid);
        return;
    }
    TEXT_COPY(space->comm, stat.comm);
    space->parent = stat.parent;
    if (stat.kernel_thread || read_maps(spaces, space, space->pid))
        return;
    /* Once the first thread has ended, only the others show the mappings. */
    int_vec threads = {0};
    if (file_list_numbers(&threads, "/proc/%d/task", space->pid) == 0 && threads.count > 1)
        read_maps(spaces, space, threads.items[threads.count - 1]);
    VEC_FREE(&threads);
}

void spaces_suggest_name(struct spaces *spaces, pid_t pid, const char *comm)
{
    struct space *space = find_or_add(spaces, pid);
    if (space && !space->comm[0])
        TEXT_COPY(space->comm, comm);
}

struct space *spaces_get(struct spaces *spaces, pid_t pid)
{
    struct space *space = find_or_add(spaces, pid);
    if (space && !space->known) {
        read_process(spaces, space);
        space->known = true;
    }
    return space;
}

struct code_file *spaces_jit_of(struct spaces *spaces, struct space *space)
{
    if (space->jit)
        return space->jit;
    if (spaces->jit_count >= JITS_MAX) {
        spaces->met_limit = true;
        return NULL;
    }
    spaces->jit_count++;
    return space->jit = add_file(spaces, CODE_JIT, "[jit]", 0);
}

#include "profile/process_maps.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <signal.h>

#include "base/file.h"
#include "base/proc.h"
#include "base/scope.h"
#include "base/text.h"

enum {
    PROCESSES_MAX = 32768,
    MAPPINGS_MAX = 1 << 19,
    PROCESS_MAPPINGS_MAX = 8192,
    FILES_MAX = 16384,
    JITS_MAX = 1024,
    MAPS_FILE_MAX = 8 << 20,
};

static struct code_file *add_file(struct maps_table *table, enum code_kind kind, const char *path,
                                  uint64_t inode)
{
    if (table->files.count >= FILES_MAX / table->limit_divisor) {
        table->hit_limit = true;
        return NULL;
    }
    size_t length = strlen(path) - (text_ends_with(path, " (deleted)") ? strlen(" (deleted)") : 0);
    struct code_file *file = memory_allocate(1, sizeof *file + length + 1);
    file->id = (uint32_t)table->files.count;
    file->kind = kind;
    file->inode = inode;
    memcpy(file->path, path, length);
    VEC_PUSH(&table->files, file);
    return file;
}

void maps_table_init(struct maps_table *table, bool inherit_targets, struct proc_reader *reader,
                     size_t limit_divisor)
{
    *table = (struct maps_table){
        .reader = reader, .limit_divisor = limit_divisor, .inherit_targets = inherit_targets};
    table->kernel = add_file(table, CODE_KERNEL, "[kernel]", 0);
}

static void clear_mappings(struct maps_table *table, struct process_maps *maps)
{
    table->mapping_count -= maps->mappings.count;
    VEC_FREE(&maps->mappings);
    maps->copied_to_batch = 0;
}

static void destroy_process(struct maps_table *table, struct process_maps *maps)
{
    if (maps)
        clear_mappings(table, maps);
    free(maps);
}

void maps_table_forget_processes(struct maps_table *table)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&table->by_pid, &cursor));)
        destroy_process(table, entry->value);
    map_deinit(&table->by_pid);
}

void maps_table_deinit(struct maps_table *table)
{
    maps_table_forget_processes(table);
    map_deinit(&table->files_by_hash);
    VEC_EACH(file, &table->files)
        free(*file);
    VEC_FREE(&table->files);
    VEC_FREE(&table->exited);
}

static struct process_maps *find_or_add(struct maps_table *table, pid_t pid)
{
    struct process_maps *maps = map_get(&table->by_pid, (uint32_t)pid);
    if (maps)
        return maps;
    if (table->by_pid.count >= PROCESSES_MAX / table->limit_divisor) {
        table->hit_limit = true;
        return NULL;
    }
    maps = NEW(struct process_maps);
    maps->pid = pid;
    map_put(&table->by_pid, (uint32_t)pid, maps);
    return maps;
}

/* Memory that a JIT compiler may write code to. JITs that map it twice (.NET, PCRE, Erlang) use a memfd. */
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

static struct code_file *file_of(struct maps_table *table, const struct perf_record *record)
{
    const char *path = record->name;
    enum code_kind kind = path[0] == '/' ? CODE_ELF : CODE_UNKNOWN;
    if (text_equal(path, "[vdso]") && record->mapping.start > UINT32_MAX)
        kind = CODE_VDSO;
    else if (fnmatch("*/jit-[0-9]*.dump*", path, 0) == 0)
        kind = CODE_JITDUMP;
    uint64_t identity[] = {kind, record->mapping.major, record->mapping.minor, record->mapping.inode};
    uint64_t key = map_hash(map_hash(MAP_HASH_START, identity, sizeof identity), path, strlen(path));
    struct code_file *file = map_get(&table->files_by_hash, key);
    if (!file && (file = add_file(table, kind, path, record->mapping.inode)))
        map_put(&table->files_by_hash, key, file);
    return file;
}

/* The kernel does not report munmap, so a new mapping replaces whatever it overlaps. */
static void insert_mapping(struct maps_table *table, struct process_maps *maps, struct code_mapping added)
{
    VEC_RESERVE(&maps->mappings, maps->mappings.count + 2);
    struct code_mapping *items = maps->mappings.items, pieces[3];
    size_t first = code_mapping_after(items, maps->mappings.count, added.start), end = first, count = 0;
    while (end < maps->mappings.count && items[end].start < added.end)
        end++;
    if (end > first && items[first].start < added.start)
        pieces[count++] =
            (struct code_mapping){items[first].start, added.start, items[first].offset, items[first].file};
    pieces[count++] = added;
    if (end > first && items[end - 1].end > added.end) {
        struct code_mapping last = items[end - 1];
        pieces[count++] =
            (struct code_mapping){added.end, last.end, last.offset + added.end - last.start, last.file};
    }
    memmove(items + first + count, items + end, (maps->mappings.count - end) * sizeof *items);
    memcpy(items + first, pieces, count * sizeof *items);
    maps->copied_to_batch = 0;
    maps->mappings.count += count - (end - first);
    table->mapping_count += count - (end - first);
}

static void add_mapping(struct maps_table *table, struct process_maps *maps, const struct perf_record *record)
{
    struct code_mapping mapping = {record->mapping.start, record->mapping.start + record->mapping.length,
                                   record->mapping.offset, NULL};
    if (table->mapping_count >= MAPPINGS_MAX / table->limit_divisor ||
        maps->mappings.count >= PROCESS_MAPPINGS_MAX)
        table->hit_limit = true;
    else if (mapping.end > mapping.start &&
             (is_anonymous(record->name) || (mapping.file = file_of(table, record))))
        insert_mapping(table, maps, mapping);
}

/* A program cannot unmap itself, so anonymous code in its place is a copy, made to get huge pages. */
static bool replaces_program(const struct process_maps *maps, const struct perf_record *record)
{
    size_t place = code_mapping_after(maps->mappings.items, maps->mappings.count, record->mapping.start);
    const struct code_mapping *old = place < maps->mappings.count ? &maps->mappings.items[place] : NULL;
    return old && old->file && is_anonymous(record->name) && !strstr(old->file->path, ".so") &&
           old->start <= record->mapping.start && record->mapping.start + record->mapping.length <= old->end;
}

static void handle_fork(struct maps_table *table, pid_t pid, pid_t parent_pid)
{
    destroy_process(table, map_remove(&table->by_pid, (uint32_t)pid));
    const struct process_maps *parent = map_get(&table->by_pid, (uint32_t)parent_pid);
    struct process_maps *maps = find_or_add(table, pid);
    if (!maps)
        return;
    maps->parent = parent_pid;
    maps->attached = true;
    if (!parent)
        return;
    TEXT_COPY(maps->comm, parent->comm);
    if (table->inherit_targets)
        maps->targets = parent->targets;
    maps->complete = parent->complete && !parent->read_tag &&
                     table->mapping_count + parent->mappings.count <= MAPPINGS_MAX / table->limit_divisor;
    for (size_t i = 0; maps->complete && i < parent->mappings.count; i++)
        VEC_PUSH(&maps->mappings, parent->mappings.items[i]);
    table->mapping_count += maps->mappings.count;
}

static void handle_comm(struct maps_table *table, struct process_maps *maps, const struct perf_record *record)
{
    TEXT_COPY(maps->comm, record->name);
    if (record->misc & PERF_RECORD_MISC_COMM_EXEC) {
        clear_mappings(table, maps);
        maps->jit = NULL;
        maps->read_tag = 0;
        maps->complete = true;
    }
}

void maps_table_apply(struct maps_table *table, const struct perf_record *record)
{
    pid_t pid = (pid_t)record->pid;
    bool main_thread = record->pid == record->tid;
    struct process_maps *maps;
    if (pid <= 0)
        return;
    if (record->type == PERF_RECORD_FORK && main_thread)
        handle_fork(table, pid, (pid_t)record->other_pid);
    else if (record->type == PERF_RECORD_EXIT && main_thread && table->exited.count < PROCESSES_MAX)
        VEC_PUSH(&table->exited, pid);
    else if (record->type == PERF_RECORD_COMM && main_thread && (maps = find_or_add(table, pid)))
        handle_comm(table, maps, record);
    else if (record->type == PERF_RECORD_MMAP2 && (maps = find_or_add(table, pid)) &&
             !replaces_program(maps, record))
        add_mapping(table, maps, record);
}

static bool is_gone(pid_t pid)
{
    return kill(pid, 0) < 0 && errno == ESRCH;
}

void maps_table_invalidate(struct maps_table *table)
{
    size_t cursor = 0;
    for (struct map_entry *entry; (entry = map_next(&table->by_pid, &cursor));) {
        struct process_maps *maps = entry->value;
        maps->complete = false;
        if (is_gone(maps->pid))
            VEC_PUSH(&table->exited, maps->pid);
    }
}

void maps_table_sweep(struct maps_table *table)
{
    /*
     * A process can outlive its main thread. One that is gone is kept for one more sweep, for its last
     * records.
     */
    size_t kept = 0;
    VEC_EACH(pid, &table->exited) {
        bool gone = is_gone(abs(*pid));
        if (gone && *pid < 0)
            destroy_process(table, map_remove(&table->by_pid, (uint32_t)(-*pid)));
        else
            table->exited.items[kept++] = gone ? -*pid : abs(*pid);
    }
    table->exited.count = kept;
}

struct maps_line {
    struct perf_record record; /* its name is NULL if the line is not valid */
    uint64_t end;
    bool is_code;
};

static struct maps_line parse_maps_line(const char *text)
{
    struct maps_line line = {0};
    struct perf_record *record = &line.record;
    char permissions[5];
    int path = 0;
    /* NOLINTNEXTLINE(cert-err34-c): the kernel wrote these numbers */
    sscanf(text, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n", &record->mapping.start,
           &line.end, permissions, &record->mapping.offset, &record->mapping.major, &record->mapping.minor,
           &record->mapping.inode, &path);
    record->mapping.length = line.end - record->mapping.start;
    record->name = path ? text + path : NULL;
    line.is_code = path && strchr(permissions, 'x');
    return line;
}

/* Anonymous code that exactly fills a hole in a file's mappings is a copy of that part of the file. */
static void restore_file(struct maps_line *line, const struct maps_line *before,
                         const struct maps_line *after)
{
    const struct perf_record *first = &before->record, *last = &after->record;
    uint64_t start = line->record.mapping.start, length = line->record.mapping.length;
    if (!first->name || !last->name || !is_anonymous(line->record.name) || is_anonymous(first->name) ||
        !text_equal(first->name, last->name) || before->end != start || last->mapping.start != line->end)
        return;
    line->record = *first;
    line->record.mapping.start = start;
    line->record.mapping.length = length;
    line->record.mapping.offset =
        after->is_code ? last->mapping.offset - length : first->mapping.offset + first->mapping.length;
}

static void parse_maps(struct maps_table *table, struct process_maps *maps, char *text)
{
    struct maps_line before = {0}, line = {0};
    for (const char *next; (next = strsep(&text, "\n")) || line.record.name;) {
        struct maps_line after = parse_maps_line(next ? next : "");
        if (line.is_code) {
            restore_file(&line, &before, &after);
            add_mapping(table, maps, &line.record);
        }
        before = line;
        line = after;
    }
}

static void read_process(struct maps_table *table, struct process_maps *maps)
{
    struct proc_stat stat;
    if (!proc_read_stat(maps->pid, &stat)) {
        /* It exited and we saw no exec, so it was running its parent's code. */
        if (maps->parent && !maps->mappings.count && proc_read_stat(maps->parent, &stat)) {
            TEXT_COPY(maps->comm, stat.comm);
            maps->read_tag = proc_reader_request(table->reader, maps->parent, (uint32_t)maps->pid);
        }
        VEC_PUSH(&table->exited, maps->pid);
        return;
    }
    TEXT_COPY(maps->comm, stat.comm);
    maps->parent = stat.parent;
    if (!stat.kernel_thread && !maps->read_tag)
        maps->read_tag = proc_reader_request(table->reader, maps->pid, (uint32_t)maps->pid);
}

void maps_table_suggest_name(struct maps_table *table, pid_t pid, const char *comm)
{
    struct process_maps *maps = find_or_add(table, pid);
    if (maps && !maps->comm[0])
        TEXT_COPY(maps->comm, comm);
}

struct process_maps *maps_table_get(struct maps_table *table, pid_t pid)
{
    struct process_maps *maps = find_or_add(table, pid);
    if (maps && !maps->complete) {
        read_process(table, maps);
        maps->complete = true;
    }
    return maps;
}

struct process_maps *maps_table_read_now(struct maps_table *table, pid_t pid)
{
    struct process_maps *maps = find_or_add(table, pid);
    byte_vec bytes = {0};
    if (maps && !maps->complete && file_read_all(&bytes, MAPS_FILE_MAX, "/proc/%d/maps", pid) == 0) {
        maps->complete = true;
        parse_maps(table, maps, (char *)bytes.items);
    }
    VEC_FREE(&bytes);
    return maps;
}

static void add_jit_if_needed(struct maps_table *table, struct process_maps *maps)
{
    bool has_anonymous_code = false;
    VEC_EACH(mapping, &maps->mappings)
        has_anonymous_code |= !mapping->file;
    if (maps->jit || !has_anonymous_code)
        return;
    if (table->jit_count >= JITS_MAX) {
        table->hit_limit = true;
        return;
    }
    table->jit_count++;
    maps->jit = add_file(table, CODE_JIT, "[jit]", 0);
}

uint32_t maps_table_copy_to_batch(struct maps_table *table, struct process_maps *maps,
                                  struct sample_batch *batch)
{
    if (maps->copied_to_batch == batch->number)
        return maps->copy;
    add_jit_if_needed(table, maps);
    maps->copied_to_batch = batch->number;
    struct batch_process *copy = VEC_ADD(&batch->processes);
    *copy = (struct batch_process){.pid = maps->pid, .parent = maps->parent, .read_tag = maps->read_tag};
    batch->unread_processes += maps->read_tag != 0;
    batch_set_mappings(batch, copy, maps->mappings.items, maps->mappings.count, maps->jit);
    return maps->copy = (uint32_t)batch->processes.count;
}

void maps_table_fill(struct maps_table *table, uint64_t tag, char *text, struct sample_batch *batch)
{
    struct process_maps *maps = map_get(&table->by_pid, (uint32_t)tag);
    bool is_current = maps && maps->read_tag == tag;
    if (is_current) {
        maps->read_tag = 0;
        parse_maps(table, maps, text);
    }
    for (size_t i = 0; i < batch->processes.count && batch->unread_processes; i++) {
        struct batch_process *copy = &batch->processes.items[i];
        if (copy->read_tag != tag)
            continue;
        batch->unread_processes--;
        if (is_current) {
            add_jit_if_needed(table, maps);
            batch_set_mappings(batch, copy, maps->mappings.items, maps->mappings.count, maps->jit);
        }
    }
}

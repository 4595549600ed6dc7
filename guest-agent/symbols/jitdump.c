#include "symbols/jitdump.h"

#include <unistd.h>

#include "symbols/symbolizer.h"

enum {
    JITDUMP_MAGIC = 0x4a695444,
    RECORD_CODE_LOAD = 0,
    RECORD_CODE_MOVE = 1,

    RECORDS_AT_ONCE_MAX = 1 << 20,
    SYMBOLS_MAX = 1 << 20,
    TEXT_SIZE_MAX = 64 << 20,
};

struct jitdump_header {
    uint32_t magic, version, size;
};

/* The start of a record. The machine code follows the name, and is never read. */
struct jitdump_record {
    uint32_t type, size;
    uint64_t time;
    uint32_t pid, tid;
    uint64_t mapping;
    union {
        struct {
            uint64_t start, size, index;
            char name[SYMBOL_NAME_SIZE];
        } load;
        struct {
            uint64_t old_start, start, size, index;
        } move;
    };
};

void jitdump_deinit(struct jitdump *dump)
{
    VEC_EACH(name, &dump->names)
        free(*name);
    VEC_FREE(&dump->names);
    map_deinit(&dump->names_by_index);
    symbol_table_deinit(&dump->table);
}

static void add_code(struct jitdump *dump, uint64_t start, uint64_t size, const char *name)
{
    if (name && name[0] && size && size <= UINT32_MAX)
        symbol_table_add_latest(&dump->table, start, (uint32_t)size, name);
}

static void apply_record(struct jitdump *dump, const struct jitdump_record *record)
{
    if (record->type == RECORD_CODE_MOVE) {
        add_code(dump, record->move.start, record->move.size,
                 map_get(&dump->names_by_index, record->move.index));
    } else if (record->type == RECORD_CODE_LOAD && record->load.name[0]) {
        char *name = memory_copy_string(record->load.name);
        VEC_PUSH(&dump->names, name);
        dump->text_size += strlen(name);
        map_put(&dump->names_by_index, record->load.index, name);
        add_code(dump, record->load.start, record->load.size, name);
    }
}

/* Returns false if there is no whole record yet. What a record is too short to have is left as zeroes. */
static bool read_record(const struct jitdump *dump, int fd, uint64_t file_size, struct jitdump_record *record)
{
    *record = (struct jitdump_record){0};
    size_t wanted = offsetof(struct jitdump_record, load.name) + SYMBOL_NAME_SIZE - 1;
    if (pread(fd, record, wanted, (off_t)dump->consumed) <= 0 ||
        record->size < offsetof(struct jitdump_record, pid) || dump->consumed + record->size > file_size)
        return false;
    if (record->size < wanted)
        memset((char *)record + record->size, 0, wanted - record->size);
    return true;
}

void jitdump_update(struct jitdump *dump, int fd)
{
    struct jitdump_header header;
    if (!dump->consumed) {
        if (pread(fd, &header, sizeof header, 0) != sizeof header || header.magic != JITDUMP_MAGIC ||
            header.size < sizeof header)
            return;
        dump->consumed = header.size;
    }
    off_t file_size = lseek(fd, 0, SEEK_END);
    struct jitdump_record record;
    for (int i = 0; i < RECORDS_AT_ONCE_MAX && file_size > 0; i++) {
        bool full = MAX(dump->table.symbols.count, dump->names.count) >= SYMBOLS_MAX ||
                    dump->text_size >= TEXT_SIZE_MAX;
        if (full || !read_record(dump, fd, (uint64_t)file_size, &record))
            break;
        apply_record(dump, &record);
        dump->consumed += record.size;
    }
    symbol_table_sort_if_due(&dump->table);
}

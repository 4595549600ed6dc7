#include "symbols/jit_map.h"

#include <unistd.h>

enum {
    FILE_SIZE_MAX = 128 << 20
};

static void start_again(struct jit_map *map)
{
    while (map->texts.count)
        free(map->texts.items[--map->texts.count]);
    map->table.symbols.count = map->table.sorted = 0;
    map->consumed = map->tail_size = 0;
}

void jit_map_deinit(struct jit_map *map)
{
    start_again(map);
    symbol_table_deinit(&map->table);
    VEC_FREE(&map->texts);
}

/* "START SIZE name", with both numbers in hexadecimal. */
static void parse_line(struct symbol_table *table, const char *line)
{
    char *after_start, *name;
    uint64_t start = strtoull(line, &after_start, 16), size = strtoull(after_start, &name, 16);
    if (after_start == line || name == after_start || *name != ' ' || !name[1] || !size || size > UINT32_MAX)
        return;
    symbol_table_add_latest(table, start, (uint32_t)size, name + 1);
}

static bool only_grew(const struct jit_map *map, int fd)
{
    char tail[sizeof map->tail];
    ssize_t got = pread(fd, tail, map->tail_size, (off_t)(map->consumed - map->tail_size));
    return got == (ssize_t)map->tail_size && memcmp(tail, map->tail, map->tail_size) == 0;
}

static void take_lines(struct jit_map *map, char *text, size_t size)
{
    VEC_PUSH(&map->texts, text);
    map->consumed += size;
    map->tail_size = MIN(size, sizeof map->tail);
    memcpy(map->tail, text + size - map->tail_size, map->tail_size);
    for (char *line = text, *end; (end = memchr(line, '\n', (size_t)(text + size - line))); line = end + 1) {
        *end = '\0';
        parse_line(&map->table, line);
    }
    symbol_table_sort_if_due(&map->table);
}

void jit_map_update(struct jit_map *map, int fd)
{
    if (!only_grew(map, fd))
        start_again(map);
    off_t end = lseek(fd, 0, SEEK_END);
    end = MIN(end, FILE_SIZE_MAX);
    if (end <= (off_t)map->consumed)
        return;
    size_t wanted = (size_t)end - map->consumed;
    char *text = memory_resize(NULL, wanted, 1);
    ssize_t got = pread(fd, text, wanted, (off_t)map->consumed);
    const char *last_newline = got > 0 ? memrchr(text, '\n', (size_t)got) : NULL;
    if (last_newline)
        take_lines(map, text, (size_t)(last_newline - text) + 1);
    else
        free(text);
}

#include "base/map.h"

#include <stdlib.h>

#include "base/memory.h"

static size_t home_of(const struct map *map, uint64_t key)
{
    key = (key ^ key >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    return (size_t)(key >> 32) & (map->capacity - 1);
}

/* The key's entry, or the empty one where it belongs. */
static struct map_entry *find(const struct map *map, uint64_t key)
{
    size_t index = home_of(map, key);
    while (map->entries[index].value && map->entries[index].key != key)
        index = (index + 1) & (map->capacity - 1);
    return &map->entries[index];
}

static void grow(struct map *map)
{
    struct map old = *map;
    map->capacity = old.capacity ? old.capacity * 2 : 16;
    map->entries = memory_allocate(map->capacity, sizeof *map->entries);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.entries[i].value)
            *find(map, old.entries[i].key) = old.entries[i];
    free(old.entries);
}

void map_deinit(struct map *map)
{
    free(map->entries);
    *map = (struct map){0};
}

void *map_get(const struct map *map, uint64_t key)
{
    return map->count ? find(map, key)->value : NULL;
}

void *map_put(struct map *map, uint64_t key, void *value)
{
    if (map->count * 3 >= map->capacity * 2)
        grow(map);
    struct map_entry *entry = find(map, key);
    void *old = entry->value;
    map->count += !old;
    *entry = (struct map_entry){key, value};
    return old;
}

void *map_remove(struct map *map, uint64_t key)
{
    void *old = map_get(map, key);
    if (!old)
        return NULL;
    size_t mask = map->capacity - 1;
    size_t gap = (size_t)(find(map, key) - map->entries);
    /* Entries that probed past the gap move back into it, so that no search stops short. */
    for (size_t next = (gap + 1) & mask; map->entries[next].value; next = (next + 1) & mask) {
        size_t home = home_of(map, map->entries[next].key);
        if (((next - home) & mask) >= ((next - gap) & mask)) {
            map->entries[gap] = map->entries[next];
            gap = next;
        }
    }
    map->entries[gap].value = NULL;
    map->count--;
    return old;
}

struct map_entry *map_next(const struct map *map, size_t *cursor)
{
    while (*cursor < map->capacity) {
        struct map_entry *entry = &map->entries[(*cursor)++];
        if (entry->value)
            return entry;
    }
    return NULL;
}

uint64_t map_hash(uint64_t hash, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ bytes[i]) * UINT64_C(0x100000001b3);
    return hash;
}

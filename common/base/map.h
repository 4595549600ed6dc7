/* A hash table from 64-bit keys to pointers that are not NULL. All zeroes is an empty one. */
#pragma once

#include "base/macros.h"

struct map_entry {
    uint64_t key;
    void *value;
};

struct map {
    struct map_entry *entries;
    size_t count, capacity;
};

/* Frees the table, not the values, and leaves an empty map. */
void map_deinit(struct map *map);

void *map_get(const struct map *map, uint64_t key);
/* Both return the value that the key had, or NULL. */
void *map_put(struct map *map, uint64_t key, void *value);
void *map_remove(struct map *map, uint64_t key);

/* Gives each entry in turn, then NULL. `*cursor` starts at 0, and the map must not change meanwhile. */
struct map_entry *map_next(const struct map *map, size_t *cursor);

/* FNV-1a, which is the same on every machine. Start with MAP_HASH_START; chain calls to hash more. */
#define MAP_HASH_START UINT64_C(0xcbf29ce484222325)
uint64_t map_hash(uint64_t hash, const void *data, size_t size);

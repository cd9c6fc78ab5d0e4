/* map.h: a hash table from bytes to pointers. Not thread-safe for writers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"

typedef struct {
    const void *key; /* NULL in an empty slot */
    size_t size;
    uint64_t hash;
    void *value;
} MapSlot;

/* Zero-initialise to start. To visit every entry, walk slots[0..capacity). */
typedef struct {
    MapSlot *slots;
    size_t count, capacity;
} Map;

/* Fast and the same in every run, but no defence against chosen input. */
uint64_t hash_bytes(const void *bytes, size_t size);

/* NULL if the key is absent. */
void *map_get(const Map *map, const void *key, size_t size);
/* The key's slot until the next change, added with a NULL value if absent; NULL when out of memory.
 * A new key is copied into `keys`, or borrowed if that is NULL. */
MapSlot *map_put(Map *map, Arena *keys, const void *key, size_t size);
void map_remove(Map *map, const void *key, size_t size);
void map_free(Map *map);

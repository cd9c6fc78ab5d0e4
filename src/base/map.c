#include "base/map.h"

#include <stdlib.h>
#include <string.h>

static uint64_t mix(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)(a ^ 0x9E3779B97F4A7C15u) * (b ^ 0xD1B54A32D192ED03u);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_bytes(const void *bytes, size_t size) {
    const unsigned char *at = bytes;
    uint64_t hash = size, pair[2];
    for (; size >= sizeof pair; size -= sizeof pair, at += sizeof pair) {
        memcpy(pair, at, sizeof pair);
        hash = mix(pair[0], pair[1] + hash);
    }
    pair[0] = pair[1] = 0;
    if (size) memcpy(pair, at, size);
    return mix(mix(pair[0], pair[1] + hash), hash);
}

static MapSlot *probe(const Map *map, const void *key, size_t size, uint64_t hash) {
    for (size_t i = hash;; i++) {
        MapSlot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->key) return slot;
        if (slot->hash == hash && slot->size == size && !memcmp(slot->key, key, size)) return slot;
    }
}

void *map_get(const Map *map, const void *key, size_t size) {
    return map->count ? probe(map, key, size, hash_bytes(key, size))->value : NULL;
}

static bool grow(Map *map) {
    Map larger = {.count = map->count, .capacity = MAX(map->capacity * 2, 16)};
    if (!(larger.slots = calloc(larger.capacity, sizeof(MapSlot)))) return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const MapSlot *slot = &map->slots[i];
        if (slot->key) *probe(&larger, slot->key, slot->size, slot->hash) = *slot;
    }
    free(map->slots);
    *map = larger;
    return true;
}

MapSlot *map_put(Map *map, Arena *keys, const void *key, size_t size) {
    if (map->count * 3 >= map->capacity * 2 && !grow(map)) return NULL;
    uint64_t hash = hash_bytes(key, size);
    MapSlot *slot = probe(map, key, size, hash);
    if (slot->key) return slot;
    if (keys && !(key = arena_copy(keys, key, size))) return NULL;
    *slot = (MapSlot){.key = key, .size = size, .hash = hash};
    map->count++;
    return slot;
}

void map_remove(Map *map, const void *key, size_t size) {
    MapSlot *slot = map->count ? probe(map, key, size, hash_bytes(key, size)) : NULL;
    if (!slot || !slot->key) return;
    *slot = (MapSlot){0};
    map->count--;
    /* Entries that had probed past the freed slot must be placed again. */
    for (size_t i = (size_t)(slot - map->slots) + 1;; i++) {
        MapSlot *next = &map->slots[i & (map->capacity - 1)], moved = *next;
        if (!moved.key) return;
        *next = (MapSlot){0};
        *probe(map, moved.key, moved.size, moved.hash) = moved;
    }
}

void map_free(Map *map) {
    free(map->slots);
    *map = (Map){0};
}

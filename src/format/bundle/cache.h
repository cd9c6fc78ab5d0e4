/* cache.h: the process's one cache of open stores, their columns and their blocks. Items that
 * nobody holds are dropped, least recently used first, to stay within a bound. Thread-safe. */
#pragma once

#include "base/arena.h"
#include "codec/codec.h"

typedef struct Cached Cached;

typedef struct {
    uint64_t owner; /* the id of the item that this one is part of, and goes with; or 0 */
    uint64_t kind;
    Bytes name;
    uint64_t version; /* an item of another version is dropped */
} CacheKey;

/* What a loader fills in. */
typedef struct {
    uint64_t id; /* given; never repeats */
    Arena arena;
    void *value;
    void (*release)(void *value); /* frees what the arena does not hold; may be NULL */
    size_t more_bytes;            /* how much that is */
} CacheItem;

typedef Status CacheLoader(void *context, CacheItem *item, Error *err);

/* The bytes of items that nobody holds. Until this is called, it is enough for one query alone. */
void cache_set_limit(size_t bytes);
/* Loads the item unless it is there, or another thread is loading it. The caller releases *out. */
Status cache_get(const CacheKey *key, CacheLoader *load, void *context, Cached **out, Error *err);
void *cached_value(const Cached *cached);
bool cached_has_name(const Cached *cached, Bytes name);
/* Accepts NULL. */
void cached_release(Cached *cached);

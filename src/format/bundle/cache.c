#include "format/bundle/cache.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/map.h"

typedef TAILQ_HEAD(CachedList, Cached) CachedList;

struct Cached {
    CacheItem item;
    TAILQ_ENTRY(Cached) link; /* among the idle, or those about to be freed */
    uint64_t version;
    size_t holders, bytes;
    bool is_loaded, is_listed;
    size_t key_size;
    uint64_t key[]; /* owner, kind, then the name */
};

enum { FIRST_LIMIT = 4 << 20, KEY_HEAD = 2 * sizeof(uint64_t) };

static struct {
    pthread_mutex_t lock; /* guards all but the contents of items */
    pthread_cond_t loaded;
    Map by_key;
    CachedList idle; /* least recently used first */
    size_t idle_bytes, limit;
    uint64_t last_id;
} cache = {.limit = FIRST_LIMIT,
           .lock = PTHREAD_MUTEX_INITIALIZER,
           .loaded = PTHREAD_COND_INITIALIZER,
           .idle = TAILQ_HEAD_INITIALIZER(cache.idle)};

static void leave_idle(Cached *cached) {
    TAILQ_REMOVE(&cache.idle, cached, link);
    cache.idle_bytes -= cached->bytes;
}

/* An item that is held lives on until its last holder lets go. */
static void unlist(Cached *cached, CachedList *dead) {
    map_remove(&cache.by_key, cached->key, cached->key_size);
    cached->is_listed = false;
    if (cached->holders) return;
    leave_idle(cached);
    TAILQ_INSERT_TAIL(dead, cached, link);
}

static void unlock_and_free(CachedList *dead) {
    while (cache.idle_bytes > cache.limit && !TAILQ_EMPTY(&cache.idle))
        unlist(TAILQ_FIRST(&cache.idle), dead);
    Cached *cached;
    TAILQ_FOREACH(cached, dead, link) {
        for (Cached *part = cached->key[0] ? NULL : TAILQ_FIRST(&cache.idle), *next; part;
             part = next) {
            next = TAILQ_NEXT(part, link);
            if (part->key[0] == cached->item.id) unlist(part, dead);
        }
    }
    pthread_mutex_unlock(&cache.lock);
    for (Cached *next = TAILQ_FIRST(dead); (cached = next); free(cached)) {
        next = TAILQ_NEXT(cached, link);
        if (cached->item.release) cached->item.release(cached->item.value);
        arena_free(&cached->item.arena);
    }
}

void cache_set_limit(size_t bytes) {
    pthread_mutex_lock(&cache.lock);
    cache.limit = bytes;
    pthread_mutex_unlock(&cache.lock);
}

void cached_release(Cached *cached) {
    if (!cached) return;
    CachedList dead = TAILQ_HEAD_INITIALIZER(dead);
    pthread_mutex_lock(&cache.lock);
    if (!--cached->holders) {
        CachedList *list = cached->is_listed ? &cache.idle : &dead;
        TAILQ_INSERT_TAIL(list, cached, link);
        if (cached->is_listed) cache.idle_bytes += cached->bytes;
    }
    unlock_and_free(&dead);
}

void *cached_value(const Cached *cached) {
    return cached->item.value;
}

bool cached_has_name(const Cached *cached, Bytes name) {
    return cached->key_size == KEY_HEAD + name.size &&
           !memcmp(cached->key + 2, name.data, name.size);
}

/* Gives the loaded item that `wanted` stands for, or else lists `wanted` itself. */
static Cached *find_or_list(Cached *wanted, CachedList *dead) {
    Cached *found;
    while ((found = map_get(&cache.by_key, wanted->key, wanted->key_size)) && !found->is_loaded)
        pthread_cond_wait(&cache.loaded, &cache.lock);
    if (found && found->version == wanted->version) {
        if (!found->holders++) leave_idle(found);
        return found;
    }
    if (found) unlist(found, dead);
    MapSlot *slot = map_put(&cache.by_key, NULL, wanted->key, wanted->key_size);
    if (slot) slot->value = wanted;
    wanted->is_listed = slot != NULL;
    wanted->item.id = ++cache.last_id;
    return wanted;
}

static void finish_loading(Cached *cached, bool has_failed) {
    CachedList dead = TAILQ_HEAD_INITIALIZER(dead);
    pthread_mutex_lock(&cache.lock);
    cached->is_loaded = true;
    if (cached->is_listed) {
        cached->bytes = sizeof *cached + cached->item.arena.reserved + cached->item.more_bytes;
        if (has_failed) unlist(cached, &dead);
    }
    pthread_cond_broadcast(&cache.loaded);
    unlock_and_free(&dead);
}

Status cache_get(const CacheKey *key, CacheLoader *load, void *context, Cached **out, Error *err) {
    Cached *wanted = malloc(sizeof *wanted + KEY_HEAD + key->name.size);
    *out = NULL;
    if (!wanted) return error_nomem(err);
    *wanted =
        (Cached){.version = key->version, .holders = 1, .key_size = KEY_HEAD + key->name.size};
    wanted->key[0] = key->owner;
    wanted->key[1] = key->kind;
    if (key->name.size) memcpy(wanted->key + 2, key->name.data, key->name.size);

    CachedList dead = TAILQ_HEAD_INITIALIZER(dead);
    pthread_mutex_lock(&cache.lock);
    Cached *cached = find_or_list(wanted, &dead);
    unlock_and_free(&dead);
    Status st = ST_OK;
    if (cached == wanted) {
        st = load(context, &cached->item, err);
        finish_loading(cached, st);
    } else {
        free(wanted);
    }
    if (st) cached_release(cached);
    *out = st ? NULL : cached;
    return st;
}

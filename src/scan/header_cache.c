#include "scan/header_cache.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "base/clock.h"

/* A file this young could change again within one tick of its clock, and keep its version. */
#define SETTLED (2 * NANOS_PER_SECOND)
/* A scan larger than the cache must not push out what it will need again next time. */
#define PROTECTED (60 * NANOS_PER_SECOND)

typedef struct Header {
    TAILQ_ENTRY(Header) by_use;
    const Format *format;
    uint64_t version;
    Dataset *dataset;
    size_t bytes;
    int64_t used;
    char path[];
} Header;

struct HeaderCache {
    pthread_mutex_t lock;
    Map by_path;
    TAILQ_HEAD(, Header) by_use; /* least recent first */
    size_t bytes, limit;
};

HeaderCache *header_cache_create(size_t bytes) {
    HeaderCache *cache = calloc(1, sizeof *cache);
    if (!cache) return NULL;
    pthread_mutex_init(&cache->lock, NULL);
    TAILQ_INIT(&cache->by_use);
    cache->limit = bytes;
    return cache;
}

static void evict(HeaderCache *cache, Header *header) {
    TAILQ_REMOVE(&cache->by_use, header, by_use);
    map_remove(&cache->by_path, header->path, strlen(header->path));
    cache->bytes -= header->bytes;
    dataset_release(header->dataset);
    free(header);
}

static void shrink(HeaderCache *cache, size_t limit) {
    for (Header *header = TAILQ_FIRST(&cache->by_use), *next; header && cache->bytes > limit;
         header = next) {
        next = TAILQ_NEXT(header, by_use);
        evict(cache, header);
    }
}

void header_cache_destroy(HeaderCache *cache) {
    if (!cache) return;
    shrink(cache, 0);
    map_free(&cache->by_path);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

/* Also weighs the dataset again, since it grows as its chunk indexes are read. */
static void touch(HeaderCache *cache, Header *header, size_t reserved) {
    cache->bytes -= header->bytes;
    header->bytes = sizeof *header + sizeof(Dataset) + reserved;
    cache->bytes += header->bytes;
    header->used = clock_steady();
    TAILQ_INSERT_TAIL(&cache->by_use, header, by_use);
    shrink(cache, cache->limit);
}

/* `otherwise` if the dataset is busy: it may be waiting for a bucket. */
static size_t weigh(Dataset *dataset, size_t otherwise) {
    if (pthread_mutex_trylock(&dataset->lock)) return otherwise;
    size_t reserved = dataset->arena.reserved;
    pthread_mutex_unlock(&dataset->lock);
    return reserved;
}

Dataset *header_cache_get(HeaderCache *cache, const Format *format, const Entry *entry) {
    if (!cache) return NULL;
    Dataset *dataset = NULL;
    pthread_mutex_lock(&cache->lock);
    Header *header = map_get(&cache->by_path, entry->path, strlen(entry->path));
    if (header && header->format == format && header->version == entry->version) {
        dataset = dataset_retain(header->dataset);
        TAILQ_REMOVE(&cache->by_use, header, by_use);
        touch(cache, header, weigh(dataset, header->bytes));
    }
    pthread_mutex_unlock(&cache->lock);
    return dataset;
}

bool header_cache_admits(HeaderCache *cache, const Entry *entry) {
    /* A folder's version covers its marker alone. */
    if (!cache || entry->is_folder || llabs(clock_now() - entry->modified) < SETTLED) return false;
    pthread_mutex_lock(&cache->lock);
    const Header *oldest = TAILQ_FIRST(&cache->by_use);
    bool admits =
        !oldest || cache->bytes < cache->limit / 8 * 7 || clock_steady() - oldest->used > PROTECTED;
    pthread_mutex_unlock(&cache->lock);
    return admits;
}

void header_cache_put(HeaderCache *cache, const Format *format, const Entry *entry,
                      Dataset *dataset) {
    size_t length = strlen(entry->path);
    Header *header = cache ? malloc(sizeof *header + length + 1) : NULL;
    if (!header) return;
    *header = (Header){.format = format, .version = entry->version};
    memcpy(header->path, entry->path, length + 1);
    pthread_mutex_lock(&cache->lock);
    Header *stale = map_get(&cache->by_path, entry->path, length);
    if (stale) evict(cache, stale);
    MapSlot *slot = map_put(&cache->by_path, NULL, header->path, length);
    if (slot) {
        slot->value = header;
        header->dataset = dataset_retain(dataset);
        touch(cache, header, weigh(dataset, 0));
    } else {
        free(header);
    }
    pthread_mutex_unlock(&cache->lock);
}

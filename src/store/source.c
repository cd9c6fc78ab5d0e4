#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "store/prefetch.h"

enum { PAGE = 4 << 10, MOST_KEPT = 4 << 20, MOST_VIEWED = 1 << 30 };

typedef struct {
    uint64_t offset, end;
    const uint8_t *bytes;
} Block;

/* A block that some thread is reading, and that others wait for rather than read too. */
typedef struct Pending {
    Extent extent;
    struct Pending *next;
} Pending;

/* What one thread has announced. Only that thread touches `prefetch`. */
typedef struct Plan {
    pthread_t thread;
    Prefetch prefetch;
    struct Plan *next;
} Plan;

struct Source {
    Shelved shelved;
    const Backend *backend;
    Handle handle;
    pthread_mutex_t lock; /* guards the rest, and is not held while reading */
    pthread_cond_t arrived;
    Arena arena;   /* the plans, and the bytes of every block there has been */
    Buffer blocks; /* of Block. None lies within another, so both ends ascend */
    size_t viewed;
    Pending *pending;
    Plan *plans;
};

/* Each thread keeps the last local source that it closed, whose pages are mapped and in its cache.
 */
static pthread_key_t recycled;

static void destroy(void *memory) {
    Source *source = memory;
    pthread_cond_destroy(&source->arrived);
    pthread_mutex_destroy(&source->lock);
    arena_free(&source->arena);
    buffer_free(&source->blocks);
    free(source);
}

static void destroy_shelved(Shelved *item) {
    destroy(item);
}

static void create_recycled(void) {
    pthread_key_create(&recycled, destroy);
}

static Source *create(void) {
    Source *source = calloc(1, sizeof *source);
    if (!source) return NULL;
    pthread_cond_init(&source->arrived, NULL);
    pthread_mutex_init(&source->lock, NULL);
    return source;
}

/* NULL if there is none. A remote one still holds the blocks of this very file. */
static Source *take_closed(const Place *place, const Entry *entry) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (place->backend == &backend_remote)
        return (Source *)shelf_take(&place->access->store->shelf, entry->path, entry->version);
    pthread_once(&once, create_recycled);
    Source *source = pthread_getspecific(recycled);
    if (source) pthread_setspecific(recycled, NULL);
    return source;
}

static bool shelve(Source *source) {
    const Entry *entry = source->handle.entry;
    const char *path = source->shelved.path;
    if (!source->blocks.size || (!path && !(path = arena_strdup(&source->arena, entry->path))))
        return false;
    source->shelved =
        (Shelved){path, entry->version, source->arena.reserved, .destroy = destroy_shelved};
    shelf_put(&source->handle.access->store->shelf, &source->shelved);
    return true;
}

static bool recycle(Source *source) {
    arena_reset(&source->arena);
    source->blocks.size = source->viewed = 0;
    return !pthread_getspecific(recycled) && !pthread_setspecific(recycled, source);
}

Status source_open(Access *access, const Entry *entry, Source **out, Error *err) {
    Place place;
    *out = NULL;
    TRY(place_resolve_file(access, entry->path, &place, err));
    Source *source = take_closed(&place, entry);
    if (!source && !(source = create())) return error_nomem(err);
    source->backend = place.backend;
    source->handle = (Handle){.access = access, .entry = entry, .fd = -1};
    Status st = place.backend->open ? place.backend->open(&place, &source->handle, err) : ST_OK;
    if (st) source_close(source);
    *out = st ? NULL : source;
    return st;
}

void source_close(Source *source) {
    if (!source) return;
    if (source->handle.fd >= 0) close(source->handle.fd);
    for (; source->plans; source->plans = source->plans->next)
        prefetch_free(&source->plans->prefetch);
    if (source->arena.reserved > MOST_KEPT || source->blocks.failed ||
        !(source_is_remote(source) ? shelve(source) : recycle(source)))
        destroy(source);
}

uint64_t source_size(const Source *source) {
    return source->handle.entry->size;
}

bool source_is_remote(const Source *source) {
    return source->backend == &backend_remote;
}

Status source_check_unchanged(Source *source, Error *err) {
    const Backend *backend = source->backend;
    return backend->check_unchanged ? backend->check_unchanged(&source->handle, err) : ST_OK;
}

static Status check_extent(const Source *source, Extent extent, Error *err) {
    uint64_t size = source_size(source);
    if (extent.offset <= size && extent.size <= size - extent.offset) return ST_OK;
    return error_set(err, ST_CORRUPT,
                     "truncated: %" PRIu64 " bytes are needed at offset %" PRIu64
                     ", but the file has %" PRIu64,
                     extent.size, extent.offset, size);
}

/* How many blocks start at or before `offset`. */
static size_t count_blocks_to(const Source *source, uint64_t offset) {
    const Block *blocks = (const Block *)source->blocks.data;
    size_t low = 0, high = source->blocks.size / sizeof *blocks;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (blocks[middle].offset <= offset) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* NULL unless one block holds the whole extent. Call with the lock held. */
static const uint8_t *find_held(const Source *source, Extent extent) {
    size_t count = count_blocks_to(source, extent.offset);
    const Block *block = count ? (const Block *)source->blocks.data + count - 1 : NULL;
    if (!block || extent.offset + extent.size > block->end) return NULL;
    return block->bytes + (extent.offset - block->offset);
}

static bool is_pending(const Source *source, Extent extent) {
    const Pending *pending = source->pending;
    while (pending && !extent_holds(pending->extent, extent)) pending = pending->next;
    return pending;
}

/* Indexes a block in place of those within it. One that cannot be indexed is only read again. */
static void index_block(Source *source, Block block) {
    size_t count = source->blocks.size / sizeof block,
           first = count_blocks_to(source, block.offset);
    Block *blocks = (Block *)source->blocks.data;
    if (first && blocks[first - 1].end >= block.end) return;
    if (first && blocks[first - 1].offset == block.offset) first--;
    size_t after = first;
    while (after < count && blocks[after].end <= block.end) after++;
    if (!buffer_extend(&source->blocks, sizeof block)) return;
    blocks = (Block *)source->blocks.data;
    memmove(blocks + first + 1, blocks + after, (count - after) * sizeof block);
    blocks[first] = block;
    source->blocks.size = (first + 1 + count - after) * sizeof block;
}

static Extent widen(const Source *source, Extent extent) {
    uint64_t size = source_size(source), window = source->backend->window;
    if (size <= source->backend->small_file) return (Extent){0, size};
    size_t count = count_blocks_to(source, extent.offset);
    const Block *last = count ? (const Block *)source->blocks.data + count - 1 : NULL;
    if (last && extent.offset < last->end + PAGE)
        window = MIN(MAX(window, 2 * (last->end - last->offset)), source->backend->widest_window);
    uint64_t start = extent.offset / PAGE * PAGE;
    uint64_t end = MAX((extent.offset + extent.size + PAGE - 1) / PAGE * PAGE, start + window);
    return (Extent){start, MIN(end, size) - start};
}

/* Call with the lock held, which it lets go meanwhile. */
static Status read_block(Source *source, Extent extent, uint64_t window, const uint8_t **out,
                         Error *err) {
    Extent wide = {extent.offset,
                   MIN(MAX(extent.size, window), source_size(source) - extent.offset)};
    if (!window || source_is_remote(source)) wide = widen(source, extent);
    Pending pending = {wide, source->pending}, **link = &source->pending;
    if (wide.size > MOST_VIEWED - source->viewed)
        return error_set(err, ST_LIMIT, "more than %d MB of metadata", MOST_VIEWED >> 20);
    uint8_t *bytes = arena_alloc(&source->arena, wide.size, 1);
    if (!bytes) return error_nomem(err);
    source->viewed += wide.size;
    source->pending = &pending;
    pthread_mutex_unlock(&source->lock);
    Status st = source->backend->read(&source->handle, wide, bytes, err);
    pthread_mutex_lock(&source->lock);
    while (*link != &pending) link = &(*link)->next;
    *link = pending.next;
    pthread_cond_broadcast(&source->arrived);
    TRY(st);
    index_block(source, (Block){wide.offset, wide.offset + wide.size, bytes});
    *out = bytes + (extent.offset - wide.offset);
    return ST_OK;
}

Status source_view_near(Source *source, Extent extent, uint64_t window, const uint8_t **out,
                        Error *err) {
    TRY(check_extent(source, extent, err));
    *out = (const uint8_t *)"";
    if (!extent.size) return ST_OK;
    pthread_mutex_lock(&source->lock);
    while (!(*out = find_held(source, extent)) && is_pending(source, extent))
        pthread_cond_wait(&source->arrived, &source->lock);
    Status st = *out ? ST_OK : read_block(source, extent, window, out, err);
    pthread_mutex_unlock(&source->lock);
    return st;
}

Status source_view(Source *source, Extent extent, const uint8_t **out, Error *err) {
    return source_view_near(source, extent, 0, out, err);
}

/* This thread's, or NULL. Call with the lock held. */
static Plan *find_plan(const Source *source) {
    Plan *plan = source->plans;
    while (plan && !pthread_equal(plan->thread, pthread_self())) plan = plan->next;
    return plan;
}

Status source_read(Source *source, Extent extent, void *out, Error *err) {
    TRY(check_extent(source, extent, err));
    if (!extent.size) return ST_OK;
    pthread_mutex_lock(&source->lock);
    const uint8_t *held = find_held(source, extent);
    Plan *plan = find_plan(source);
    pthread_mutex_unlock(&source->lock);
    if (held) {
        memcpy(out, held, extent.size);
        return ST_OK;
    }
    return plan ? prefetch_read(&plan->prefetch, &source->handle, extent, out, err)
                : source->backend->read(&source->handle, extent, out, err);
}

Status source_prefetch(Source *source, const Extent *extents, size_t count, Error *err) {
    if (!source_is_remote(source)) return ST_OK;
    Buffer needed = {0};
    pthread_mutex_lock(&source->lock);
    /* A bad extent is left for its read to report, where the message gains its context. */
    for (size_t i = 0; i < count; i++)
        if (!check_extent(source, extents[i], err) && !find_held(source, extents[i]))
            buffer_append(&needed, &extents[i], sizeof *extents);
    Plan *plan = find_plan(source);
    if (!plan && (plan = ARENA_NEW(&source->arena, Plan, 1))) {
        *plan = (Plan){.thread = pthread_self(), .next = source->plans};
        source->plans = plan;
    }
    pthread_mutex_unlock(&source->lock);
    Status st = plan ? prefetch_plan(&plan->prefetch, (Extent *)needed.data,
                                     needed.size / sizeof *extents, err)
                     : error_nomem(err);
    buffer_free(&needed);
    return st;
}

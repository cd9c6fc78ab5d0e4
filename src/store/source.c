#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "store/prefetch.h"

enum { PAGE = 4 << 10, MOST_RECYCLED = 2 << 20, MOST_VIEWED = 1 << 30 };

typedef struct {
    uint64_t offset, end;
    const uint8_t *bytes;
} Block;

struct Source {
    const Backend *backend;
    Handle handle;
    pthread_mutex_t fetching; /* guards prefetch */
    Prefetch prefetch;
    pthread_mutex_t lock; /* guards the rest, and is not held while reading */
    Arena arena;          /* the bytes of every block there has been */
    Buffer blocks;        /* of Block. None lies within another, so both ends ascend */
    size_t viewed;
};

/* Each thread keeps the last source that it closed, whose pages are mapped and in its cache. */
static pthread_key_t recycled;

static void destroy(void *memory) {
    Source *source = memory;
    pthread_mutex_destroy(&source->fetching);
    pthread_mutex_destroy(&source->lock);
    arena_free(&source->arena);
    buffer_free(&source->blocks);
    free(source);
}

static void create_recycled(void) {
    pthread_key_create(&recycled, destroy);
}

static Source *create(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_recycled);
    Source *source = pthread_getspecific(recycled);
    if (source) {
        pthread_setspecific(recycled, NULL);
    } else if ((source = calloc(1, sizeof *source))) {
        pthread_mutex_init(&source->fetching, NULL);
        pthread_mutex_init(&source->lock, NULL);
    }
    return source;
}

Status source_open(Access *access, const Entry *entry, Source **out, Error *err) {
    Place place;
    *out = NULL;
    TRY(place_resolve_file(access, entry->path, &place, err));
    Source *source = create();
    if (!source) return error_nomem(err);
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
    prefetch_free(&source->prefetch);
    arena_reset(&source->arena);
    source->blocks.size = source->viewed = 0;
    if (source->arena.reserved > MOST_RECYCLED || source->blocks.failed ||
        pthread_getspecific(recycled) || pthread_setspecific(recycled, source))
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

/* NULL unless one block holds the whole extent. */
static const uint8_t *find_held(Source *source, Extent extent) {
    pthread_mutex_lock(&source->lock);
    size_t count = count_blocks_to(source, extent.offset);
    const Block *block = count ? (const Block *)source->blocks.data + count - 1 : NULL;
    const uint8_t *bytes = block && extent.offset + extent.size <= block->end
                               ? block->bytes + (extent.offset - block->offset)
                               : NULL;
    pthread_mutex_unlock(&source->lock);
    return bytes;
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
    uint64_t size = source_size(source);
    if (size <= source->backend->small_file) return (Extent){0, size};
    uint64_t start = extent.offset / PAGE * PAGE;
    uint64_t end = MAX((extent.offset + extent.size + PAGE - 1) / PAGE * PAGE,
                       start + source->backend->window);
    return (Extent){start, MIN(end, size) - start};
}

Status source_view(Source *source, Extent extent, const uint8_t **out, Error *err) {
    TRY(check_extent(source, extent, err));
    *out = extent.size ? find_held(source, extent) : (const uint8_t *)"";
    if (*out) return ST_OK;

    Extent wide = widen(source, extent);
    pthread_mutex_lock(&source->lock);
    bool fits = wide.size <= MOST_VIEWED - source->viewed;
    uint8_t *bytes = fits ? arena_alloc(&source->arena, wide.size, 1) : NULL;
    if (bytes) source->viewed += wide.size;
    pthread_mutex_unlock(&source->lock);
    if (!fits) return error_set(err, ST_LIMIT, "more than %d MB of metadata", MOST_VIEWED >> 20);
    if (!bytes) return error_nomem(err);
    TRY(source->backend->read(&source->handle, wide, bytes, err));
    pthread_mutex_lock(&source->lock);
    index_block(source, (Block){wide.offset, wide.offset + wide.size, bytes});
    pthread_mutex_unlock(&source->lock);
    *out = bytes + (extent.offset - wide.offset);
    return ST_OK;
}

Status source_read(Source *source, Extent extent, void *out, Error *err) {
    TRY(check_extent(source, extent, err));
    if (!extent.size) return ST_OK;
    const uint8_t *held = find_held(source, extent);
    if (held) memcpy(out, held, extent.size);
    bool served = held;
    if (!served && source_is_remote(source)) {
        pthread_mutex_lock(&source->fetching);
        Status st = prefetch_read(&source->prefetch, &source->handle, extent, out, &served, err);
        pthread_mutex_unlock(&source->fetching);
        TRY(st);
    }
    return served ? ST_OK : source->backend->read(&source->handle, extent, out, err);
}

Status source_prefetch(Source *source, const Extent *extents, size_t count, Error *err) {
    if (!source_is_remote(source)) return ST_OK;
    Buffer needed = {0};
    /* A bad extent is left for its read to report, where the message gains its context. */
    for (size_t i = 0; i < count; i++)
        if (!check_extent(source, extents[i], err) && !find_held(source, extents[i]))
            buffer_append(&needed, &extents[i], sizeof *extents);
    pthread_mutex_lock(&source->fetching);
    Status st =
        prefetch_plan(&source->prefetch, (Extent *)needed.data, needed.size / sizeof *extents, err);
    pthread_mutex_unlock(&source->fetching);
    buffer_free(&needed);
    return st;
}

/* What the formats call while they read. */
#include "format/bundle/bundle.h"

#include <inttypes.h>

#include "format/bundle/patterns.h"

enum { MAX_DIMENSIONS = 4096 };

const char *label_text(Label label, Buffer *text) {
    text->size = 0;
    buffer_puts(text, label.owner);
    if (label.key) buffer_puts(text, label.is_in_group && *label.owner ? "/." : ".");
    if (label.key) buffer_puts(text, label.key);
    return buffer_text(text);
}

typedef struct {
    const Bundle *bundle;
    Access *access;
    const char *name;
} ColumnRequest;

static Status load_column(void *context, CacheItem *item, Error *err) {
    const ColumnRequest *request = context;
    TRY(access_check_cancelled(request->access, err));
    TRY_IN(request->bundle->format->load_column(request->bundle, request->access, request->name,
                                                &item->arena, &item->value, err),
           err, "column %s", request->name);
    return ST_OK;
}

Status bundle_column(const Bundle *bundle, Access *access, const char *name, Cached **out,
                     Error *err) {
    CacheKey key = {bundle->id, CACHED_COLUMN, {(const uint8_t *)name, strlen(name)}, 0};
    return cache_get(&key, load_column, &(ColumnRequest){bundle, access, name}, out, err);
}

Status fetch_block(const Fetch *fetch, Bytes place, CacheLoader *load, void *context, Cached **out,
                   Error *err) {
    *out = atomic_exchange(fetch->recent, NULL);
    if (*out && cached_has_name(*out, place)) return ST_OK;
    cached_release(*out);
    return cache_get(&(CacheKey){fetch->bundle->id, CACHED_BLOCK, place, 0}, load, context, out,
                     err);
}

void fetch_finish(const Fetch *fetch, Cached *block) {
    cached_release(atomic_exchange(fetch->recent, block));
}

Status bundle_read_into(Access *access, const Entry *file, Extent extent, void *out, Error *err) {
    Source *source;
    TRY(source_open(access, file, &source, err));
    Status st = source_read(source, extent, out, err);
    if (!st) st = source_check_unchanged(source, err);
    source_close(source);
    return st;
}

Status bundle_read(Access *access, const Entry *file, Extent extent, Buffer *out, Error *err) {
    if (extent.offset > file->size || extent.size > file->size - extent.offset)
        return error_set(err, ST_CORRUPT, "an offset points past the end of the file");
    if (!extent.size) return ST_OK;
    void *bytes = buffer_extend(out, extent.size);
    return bytes ? bundle_read_into(access, file, extent, bytes, err) : error_nomem(err);
}

Status dataset_need_dimension(Dataset *dataset, Arena *arena, const char *name, uint64_t length,
                              uint32_t *out, Error *err) {
    for (uint32_t d = 0; d < dataset->dimension_count; d++) {
        if (strcmp(dataset->dimensions[d].name, name) != 0) continue;
        *out = d;
        if (dataset->dimensions[d].length == length) return ST_OK;
        if (!(name = arena_printf(arena, "%s_%" PRIu64, name, length))) return error_nomem(err);
    }
    if (dataset->dimension_count == MAX_DIMENSIONS)
        return error_set(err, ST_LIMIT, "more than %d dimensions", MAX_DIMENSIONS);
    *out = (uint32_t)dataset->dimension_count;
    if (!(dataset->dimensions = arena_grow(arena, dataset->dimensions, *out, sizeof(Dimension))))
        return error_nomem(err);
    dataset->dimensions[dataset->dimension_count++] = (Dimension){.name = name, .length = length};
    return ST_OK;
}

Status box_overlap_runs(const Box *from, const Box *to, RunCopier *copy, void *context,
                        Error *err) {
    uint64_t low[MAX_RANK], high[MAX_RANK], at[MAX_RANK], run = 1;
    size_t outer = from->rank; /* the axes before this one are stepped through */
    bool is_whole = true;
    for (size_t d = from->rank; d--;) {
        at[d] = low[d] = MAX(from->start[d], to->start[d]);
        high[d] = MIN(from->start[d] + from->count[d], to->start[d] + to->count[d]);
        if (!is_whole) continue;
        run *= high[d] - low[d];
        outer = d;
        is_whole = high[d] - low[d] == from->count[d] && from->count[d] == to->count[d];
    }
    for (;;) {
        uint64_t source = 0, target = 0;
        for (size_t d = 0; d < from->rank; d++) {
            source = source * from->count[d] + at[d] - from->start[d];
            target = target * to->count[d] + at[d] - to->start[d];
        }
        TRY(copy(context, source, target, run, err));
        size_t d = outer;
        for (; d && ++at[d - 1] == high[d - 1]; d--) at[d - 1] = low[d - 1];
        if (!d) return ST_OK;
    }
}

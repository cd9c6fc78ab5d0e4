#include "format/hdf5/storage.h"

static const char LAYOUT[] = "data layout";

/* The sizes end with that of a cell. */
static void take_chunk_shape(Cursor *c, uint64_t count, size_t width, Storage *out) {
    c->failed |= count != out->rank + 1;
    for (size_t d = 0; d < out->rank; d++) c->failed |= !(out->chunk[d] = cursor_le(c, width));
    c->failed |= cursor_le(c, width) != out->cell_size;
}

static void take_old_layout(const File *file, Cursor *c, Storage *out, Cursor *compact) {
    uint64_t count = cursor_le(c, 1);
    out->layout = (LayoutClass)cursor_le(c, 1);
    cursor_take(c, 5);
    if (out->layout != LAYOUT_COMPACT) out->place.address = take_address(file, c);
    if (out->layout == LAYOUT_CHUNKED)
        take_chunk_shape(c, count, 4, out);
    else
        cursor_take(c, 4 * count);
    if (out->layout == LAYOUT_COMPACT) *compact = cursor_split(c, cursor_le(c, 4));
    out->place.size = UINT64_MAX; /* not stored */
}

static void take_indexed_chunks(const File *file, Cursor *c, Storage *out) {
    enum { SKIPS_EDGES = 1, FILTERS_SINGLE = 2 };
    /* The indexes repeat their parameters in their own headers. */
    static const uint8_t parameter_sizes[INDEX_BTREE2 + 1] = {
        [INDEX_FIXED_ARRAY] = 1, [INDEX_EXTENSIBLE_ARRAY] = 5, [INDEX_BTREE2] = 6};
    uint64_t flags = cursor_le(c, 1), count = cursor_le(c, 1);
    out->filters_whole_chunks_only = flags & SKIPS_EDGES;
    take_chunk_shape(c, count, cursor_le(c, 1), out);
    uint64_t index = cursor_le(c, 1);
    if (!index || index > INDEX_BTREE2) c->failed = true;
    if (c->failed) return;
    out->index = (IndexKind)index;
    cursor_take(c, parameter_sizes[index]);
    if (index == INDEX_SINGLE && flags & FILTERS_SINGLE) {
        out->place.size = take_length(file, c);
        out->place.skipped_filters = (uint32_t)cursor_le(c, 4);
    }
    out->place.address = take_address(file, c);
}

/* IV.A.2.i. */
static Status parse_layout(File *file, Cursor c, Storage *out, Cursor *compact) {
    uint64_t version = cursor_le(&c, 1);
    if (version < 3) {
        take_old_layout(file, &c, out, compact);
    } else if ((out->layout = (LayoutClass)cursor_le(&c, 1)) == LAYOUT_COMPACT) {
        *compact = cursor_split(&c, cursor_le(&c, 2));
    } else if (out->layout == LAYOUT_CONTIGUOUS) {
        out->place.address = take_address(file, &c);
        out->place.size = take_length(file, &c);
    } else if (out->layout == LAYOUT_CHUNKED && version == 3) {
        uint64_t count = cursor_le(&c, 1);
        out->place.address = take_address(file, &c);
        take_chunk_shape(&c, count, 4, out);
    } else if (out->layout == LAYOUT_CHUNKED) {
        take_indexed_chunks(file, &c, out);
    }
    bool is_known = version && version <= 5 && out->layout <= LAYOUT_VIRTUAL;
    return c.failed || !is_known ? file_damaged(file, LAYOUT) : ST_OK;
}

/* IV.A.2.e and f. */
static Status parse_fill(File *file, const Header *header, Arena *arena, Storage *out) {
    enum { NEVER = 1, HAS_VALUE = 32 };
    bool is_old = !header_has(header, MESSAGE_FILL),
         has_value = header_has(header, MESSAGE_OLD_FILL);
    Bytes message;
    TRY(header_get(file, header, is_old ? MESSAGE_OLD_FILL : MESSAGE_FILL, &message));
    Cursor c = cursor_of(message);
    if (!is_old) {
        uint64_t version = cursor_le(&c, 1), flags = cursor_le(&c, 1);
        out->is_never_filled = (version < 3 ? cursor_le(&c, 1) : flags >> 2 & 3) == NEVER;
        has_value = version < 3 ? cursor_le(&c, 1) : flags & HAS_VALUE;
    }
    int32_t size = has_value ? (int32_t)cursor_le(&c, 4) : 0;
    const uint8_t *value = cursor_take(&c, (uint64_t)MAX(size, 0) * has_value);
    if (c.failed || (size > 0 && (size_t)size != out->cell_size))
        return file_damaged(file, "fill value");
    if (size <= 0) return ST_OK;
    return (out->fill = arena_copy(arena, value, out->cell_size)) ? ST_OK : error_nomem(file->err);
}

/* Refuses at once a shape that is larger than the bytes behind it. */
static Status check_size(File *file, const Storage *storage, uint64_t cells, Cursor compact) {
    bool is_compact = storage->layout == LAYOUT_COMPACT;
    if (!is_compact &&
        (storage->layout != LAYOUT_CONTIGUOUS || storage->place.address == NO_ADDRESS))
        return ST_OK;
    uint64_t size;
    if (__builtin_mul_overflow(cells, storage->cell_size, &size) ||
        size > (is_compact ? compact.left : storage->place.size))
        return file_damaged(file, LAYOUT);
    return is_compact ? ST_OK
                      : file_extent(file, "data", storage->place.address, size, &(Extent){0});
}

Status storage_parse(File *file, const Header *header, const Dataspace *space, size_t cell_size,
                     Arena *arena, Storage *out) {
    size_t rank = space->rank;
    uint64_t *axes = arena_zero(arena, 3 * rank, sizeof *axes);
    if (!axes) return error_nomem(file->err);
    for (size_t d = 0; d < rank; d++)
        axes[d] = space->shape[d], axes[rank + d] = space->max_shape[d];
    *out = (Storage){.rank = rank,
                     .cell_size = cell_size,
                     .shape = axes,
                     .max_shape = axes + rank,
                     .chunk = axes + 2 * rank};
    Cursor compact = {0};
    Bytes message;
    TRY(header_get(file, header, MESSAGE_LAYOUT, &message));
    TRY(parse_layout(file, cursor_of(message), out, &compact));
    TRY(check_size(file, out, space->cells, compact));
    if (compact.at && !(out->compact = arena_copy(arena, compact.at, compact.left)))
        return error_nomem(file->err);
    TRY(header_get(file, header, MESSAGE_FILTERS, &message));
    if (message.data && out->layout == LAYOUT_CHUNKED)
        TRY(pipeline_parse(file, message, arena, &out->pipeline));
    out->unreadable = out->pipeline.unsupported;
    if (out->layout == LAYOUT_VIRTUAL) out->unreadable = "virtual datasets are not supported";
    if (header_has(header, MESSAGE_EXTERNAL_FILES))
        out->unreadable = "cells in external files are not supported";
    return parse_fill(file, header, arena, out);
}

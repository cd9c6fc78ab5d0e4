/* Reading the cells of an Atlas array. */
#include <libdeflate.h>
#include <stdlib.h>

#include "array/chunks.h"
#include "array/field.h"
#include "format/atlas/ledger.h"
#include "format/bundle/cells.h"
#include "format/bundle/rkyv.h"

/* Whether cells stored as one type can stand for another. Only an outline asks for another. */
static bool can_stand_for(Type stored, Type type) {
    if (type == TYPE_TIME) return stored == TYPE_TIME_NS || stored == TYPE_I64;
    return stored == type || (type == TYPE_BOOL && stored == TYPE_U8) ||
           (type == TYPE_CALENDAR && stored == TYPE_TEXT);
}

/* A ledger's array is unpacked into `spare`. */
static const AtlasArray *find_array(const LoadedColumn *column, size_t member, AtlasArray *spare) {
    if (!column->ledger) return column->arrays[member];
    return ledger_array(column->ledger, member, spare) ? spare : NULL;
}

bool atlas_range(const void *column, size_t member, Type type, Range *out) {
    AtlasArray spare;
    const AtlasArray *array = find_array(column, member, &spare);
    if (!array || !array->has_range || !can_stand_for(array->dtype->type, type)) return false;
    *out = array->range;
    if (type == TYPE_TIME && array->dtype->type == TYPE_TIME_NS) {
        out->min.i /= NANOS_PER_MICRO;
        out->max.i /= NANOS_PER_MICRO;
    }
    return true;
}

typedef struct {
    const Fetch *fetch;
    const AtlasArray *array;
    Values cells; /* of the box, in the stored type */
    /* Of the current chunk. */
    const AtlasChunk *chunk; /* NULL if it is unwritten */
    AtlasChunk spare;        /* for one from a ledger */
    const uint8_t *bytes;
    uint64_t count;
} Reading;

static Status load_block(void *context, CacheItem *item, Error *err) {
    const Reading *reading = context;
    const AtlasBlock *block = reading->chunk->block;
    Reader *reader = reading->fetch->reader;
    Filter filter = {.id = block->codec};
    TRY(codec_check_claim(&filter, 1, block->extent.size, block->size, err));
    void *stored = block->is_compressed ? reader_buffer(reader, block->extent.size) : NULL;
    item->value = arena_alloc(&item->arena, block->size, 1);
    if (!item->value || (block->is_compressed && !stored)) return error_nomem(err);
    TRY(bundle_read_into(reader->access, block->file, block->extent, stored ? stored : item->value,
                         err));
    reader->chunks_read++;
    if (!stored) return ST_OK;
    if (reading->fetch->bundle->is_ours &&
        libdeflate_crc32(0, stored, block->extent.size) != block->checksum)
        return error_set(err, ST_CORRUPT, "a block fails its checksum");
    return codec_decode(&reader->codecs, &filter, 1, (Bytes){stored, block->extent.size},
                        item->value, block->size, err);
}

static Status wrong_size(Error *err) {
    return error_set(err, ST_CORRUPT, "a chunk's size does not fit its shape");
}

static Status copy_text(const Reading *reading, uint64_t from, Text *out, uint64_t count,
                        Error *err) {
    const uint8_t *offsets = reading->bytes, *text = offsets + 4 * (reading->count + 1);
    uint64_t size = reading->chunk->size - (uint64_t)(text - offsets);
    Arena *arena = reading->fetch->arena;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t start = load_le(offsets + 4 * (from + i), 4),
                 end = load_le(offsets + 4 * (from + i + 1), 4);
        if (start > end || end > size) return wrong_size(err);
        if (!cell_copy_text(arena, reading->cells.type, text + start, (uint32_t)(end - start),
                            &out[i]))
            return error_nomem(err);
    }
    return ST_OK;
}

static Status copy_run(void *context, uint64_t from, uint64_t to, uint64_t count, Error *err) {
    const Reading *reading = context;
    Type type = reading->cells.type;
    size_t size = type_size(type);
    void *out = (uint8_t *)reading->cells.data + to * size;
    if (!reading->chunk) {
        Scalar cell = {.text = text_borrow("", 0)};
        if (reading->array->has_fill && !type_is_text(type))
            values_set(&(Values){.type = type, .data = &cell}, 0, reading->array->fill);
        cells_fill(out, count, &cell, size);
    } else if (type_is_text(type)) {
        return copy_text(reading, from, out, count, err);
    } else {
        memcpy(out, reading->bytes + from * size, count * size);
    }
    return ST_OK;
}

static Status read_chunk(Reading *reading, const Box *extent, const Box *box, Error *err) {
    const AtlasChunk *chunk = reading->chunk;
    if (!chunk) return box_overlap_runs(extent, box, copy_run, reading, err);
    const AtlasBlock *block = chunk->block;
    uint64_t count = reading->count = box_cells(extent);
    bool fits = type_is_text(reading->cells.type)
                    ? count < chunk->size / 4
                    : count <= chunk->size && count * type_size(reading->cells.type) == chunk->size;
    if (!fits || (uint64_t)chunk->offset + chunk->size > block->size) return wrong_size(err);
    uint64_t place[] = {(uintptr_t)block->file, block->extent.offset, block->size};
    Cached *cached;
    TRY(fetch_block(reading->fetch, (Bytes){(uint8_t *)place, sizeof place}, load_block, reading,
                    &cached, err));
    reading->bytes = (const uint8_t *)cached_value(cached) + chunk->offset;
    Status st = box_overlap_runs(extent, box, copy_run, reading, err);
    fetch_finish(reading->fetch, cached);
    return st;
}

static int compare_with_chunk(const void *index, const void *chunk) {
    uint64_t a = *(const uint64_t *)index, b = ((const AtlasChunk *)chunk)->index;
    return (a > b) - (a < b);
}

static Status find_chunk(Reading *reading, uint64_t index, Error *err) {
    AtlasChunk *spare = &reading->spare;
    const Ledger *ledger = ((const LoadedColumn *)reading->fetch->column)->ledger;
    const AtlasArray *array = reading->array;
    reading->chunk = ledger ? spare
                            : bsearch(&index, array->chunks, array->chunk_count, sizeof *spare,
                                      compare_with_chunk);
    return ledger ? ledger_chunk(ledger, array, index, spare, err) : ST_OK;
}

/* Chunks at the edges are stored clipped. */
static Status read_chunks(Reading *reading, const Box *shape, const uint64_t *step, const Box *box,
                          Error *err) {
    if (!step) {
        TRY(find_chunk(reading, 0, err));
        return read_chunk(reading, shape, box, err);
    }
    Box extent = {.rank = box->rank};
    for (size_t d = 0; d < box->rank; d++) extent.start[d] = box->start[d] / step[d] * step[d];
    for (;;) {
        uint64_t index = 0;
        for (size_t d = 0; d < box->rank; d++) {
            extent.count[d] = MIN(step[d], shape->count[d] - extent.start[d]);
            index = index * ((shape->count[d] - 1) / step[d] + 1) + extent.start[d] / step[d];
        }
        TRY(find_chunk(reading, index, err));
        TRY(read_chunk(reading, &extent, box, err));
        size_t d = box->rank;
        for (; d && (extent.start[d - 1] += step[d - 1]) >= box->start[d - 1] + box->count[d - 1];
             d--)
            extent.start[d - 1] = box->start[d - 1] / step[d - 1] * step[d - 1];
        if (!d) return ST_OK;
        TRY(access_check_cancelled(reading->fetch->reader->access, err));
    }
}

static void mask(const AtlasArray *array, Values *cells) {
    bool is_complete = true;
    if (!type_is_text(cells->type)) {
        Decoding decoding = {
            .stored = cells->type, .missing_count = array->has_fill, .missing = {array->fill}};
        is_complete = mask_cells(&decoding, cells->data, cells->count, cells->valid);
    } else if (array->has_fill) {
        const Text *texts = cells->data, *fill = &array->fill.text;
        for (size_t i = 0; i < cells->count; i++)
            is_complete &= cells->valid[i] =
                texts[i].size != fill->size || text_compare(&texts[i], fill);
    }
    if (is_complete) cells->valid = NULL;
}

Status atlas_read(const Fetch *fetch, const Box *shape, const Box *box, Values *out, Error *err) {
    AtlasArray spare;
    const AtlasArray *array = find_array(fetch->column, fetch->member, &spare);
    if (!array || !array->dtype->name || array->dtype->type == TYPE_BOOL ||
        !can_stand_for(array->dtype->type, out->type))
        return error_set(err, ST_CORRUPT, "the array does not match the store's outline");
    Reading reading = {.fetch = fetch, .array = array, .cells = *out};
    reading.cells.type = array->dtype->type;
    TRY(read_chunks(&reading, shape, fetch->chunk, box, err));
    if (array->has_range && !array->range.has_null)
        reading.cells.valid = NULL;
    else
        mask(array, &reading.cells);
    out->valid = reading.cells.valid;
    if (out->type == TYPE_BOOL)
        for (uint8_t *cell = out->data; cell < (uint8_t *)out->data + out->count; cell++)
            *cell = *cell != 0;
    if (out->type == TYPE_TIME && reading.cells.type == TYPE_TIME_NS)
        for (int64_t *cell = out->data; cell < (int64_t *)out->data + out->count; cell++)
            *cell /= NANOS_PER_MICRO;
    return ST_OK;
}

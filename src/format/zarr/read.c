/* From stored chunks to a variable's cells. Everything here follows the stored order of axes, and
 * the strides of the output undo a transposition. */
#include <stdlib.h>

#include "base/cursor.h"
#include "format/format.h"
#include "format/zarr/objects.h"

typedef struct {
    Chunked chunked; /* first, so that its callbacks can find the rest */
    Objects *objects;
    const ZarrArray *array;
    Arena *arena;
    size_t chunk_cells;
} Read;

static void fill_part(const Read *read, uint8_t *out, ByteRange part) {
    size_t size = read->chunked.cell_size;
    cells_fill(out + part.start, (part.end - part.start) / size, read->array->fill, size);
}

/* Of a chunk once its filters are undone; 0 for strings of any length. */
static size_t plain_size(const Read *read) {
    const ZarrArray *array = read->array;
    return array->step_count
               ? step_encoded_size(&array->steps[array->step_count - 1], read->chunk_cells)
               : read->chunk_cells * array->dtype.size;
}

/* For cells whose stored size is not the model's. */
static Status decode_aside(const Read *read, Codecs *codecs, Bytes stored, void *out, Error *err) {
    const ZarrArray *array = read->array;
    size_t count = read->chunk_cells, steps = array->step_count;
    size_t size = plain_size(read);
    void *cells = malloc(steps ? (count + 1) * sizeof(uint64_t) : size);
    if (!cells) return error_nomem(err);
    Status st =
        codec_decode(codecs, array->filters.items, array->filters.count, stored, cells, size, err);
    if (!st) steps_undo(array->steps, steps, cells, count);
    if (!st) st = dtype_convert(&array->dtype, cells, count, out, err);
    free(cells);
    return st;
}

static Status load_numbers(const Chunked *chunked, const uint64_t *position, Reader *reader,
                           void *out, ByteRange *part, Error *err) {
    const Read *read = (const Read *)chunked;
    const ZarrArray *array = read->array;
    size_t size = read->chunk_cells * chunked->cell_size;
    Bytes stored;
    TRY(objects_get(read->objects, position, &stored, err));
    if (!stored.data) {
        fill_part(read, out, *part);
        return ST_OK;
    }
    if (array->step_count || array->dtype.size != chunked->cell_size) {
        *part = (ByteRange){0, size};
        return decode_aside(read, &reader->codecs, stored, out, err);
    }
    TRY(codec_decode_part(&reader->codecs, array->filters.items, array->filters.count, stored, out,
                          size, part, err));
    uint8_t *cells = (uint8_t *)out + part->start;
    return dtype_convert(&array->dtype, cells, (part->end - part->start) / chunked->cell_size,
                         cells, err);
}

typedef struct {
    const Read *read;
    const uint64_t *position;
} TextChunk;

/* Appends where each cell's size lies, as uint32_t. */
static Status index_strings(size_t count, Buffer *out, Error *err) {
    size_t size = out->size;
    Cursor c = cursor_over(out->data, size);
    if (cursor_le(&c, 4) != count || count > c.left / 4)
        return error_set(err, ST_CORRUPT, "damaged data: the wrong number of strings");
    uint8_t *offsets = buffer_extend(out, count * sizeof(uint32_t));
    if (!offsets) return error_nomem(err);
    c = cursor_over(out->data + 4, size - 4);
    for (size_t i = 0; i < count; i++) {
        memcpy(offsets + i * sizeof(uint32_t), &(uint32_t){(uint32_t)(size - c.left)},
               sizeof(uint32_t));
        cursor_take(&c, cursor_le(&c, 4));
    }
    return c.failed ? error_set(err, ST_CORRUPT, "damaged data: a string is cut short") : ST_OK;
}

/* No header gives the size of strings, so only this keeps a small file from filling the memory. */
static size_t most_text(const Read *read, Bytes stored) {
    enum { ANY_CHUNK = 128 << 20, PER_CELL = 256, RATIO = 100 };
    return MIN(ANY_CHUNK + PER_CELL * read->chunk_cells + RATIO * stored.size, UINT32_MAX);
}

/* Nothing if the chunk is unwritten. */
static Status decode_text(const void *context, Buffer *out, Error *err) {
    const Read *read = ((const TextChunk *)context)->read;
    const ZarrArray *array = read->array;
    Bytes stored;
    TRY(objects_get(read->objects, ((const TextChunk *)context)->position, &stored, err));
    if (!stored.data) return ST_OK;
    size_t size = read->chunk_cells * array->dtype.size;
    if (size > MAX_CHUNK_BYTES) return error_set(err, ST_LIMIT, "its chunks are larger than 4 GiB");
    TRY(codec_decode_unsized(&read->objects->reader->codecs, array->filters.items,
                             array->filters.count, stored, size ? size : most_text(read, stored),
                             out, err));
    if (!size) return index_strings(read->chunk_cells, out, err);
    return out->size == size ? ST_OK
                             : error_set(err, ST_CORRUPT, "damaged data: the chunk is too short");
}

static Bytes text_at(const Read *read, Bytes chunk, size_t index) {
    size_t size = read->array->dtype.size;
    if (size) return (Bytes){chunk.data + index * size, size};
    uint32_t offset, length;
    memcpy(&offset, chunk.data + chunk.size - (read->chunk_cells - index) * sizeof offset,
           sizeof offset);
    memcpy(&length, chunk.data + offset, sizeof length);
    return (Bytes){chunk.data + offset + sizeof length, length};
}

static Status load_text(const Chunked *chunked, const uint64_t *position, Reader *reader, void *out,
                        ByteRange *part, Error *err) {
    const Read *read = (const Read *)chunked;
    uint64_t key[2 + MAX_RANK] = {chunked->dataset_id, (uintptr_t)read->array};
    memcpy(key + 2, position, chunked->rank * sizeof *key);
    Bytes chunk;
    TRY(reader_block(reader, (Bytes){(const uint8_t *)key, sizeof key}, decode_text,
                     &(TextChunk){read, position}, &chunk, err));
    if (!chunk.size) fill_part(read, out, *part);
    for (size_t i = part->start / sizeof(Text); chunk.size && i < part->end / sizeof(Text); i++)
        TRY(dtype_convert_text(&read->array->dtype, text_at(read, chunk, i), read->arena,
                               (Text *)out + i, err));
    return ST_OK;
}

static Status weigh(const Chunked *chunked, const uint64_t *position, Reader *reader,
                    const void **fill, Error *err) {
    (void)reader;
    const Read *read = (const Read *)chunked;
    const Filters *filters = &read->array->filters;
    uint64_t stored = 0,
             least = plain_size(read) ? plain_size(read) : read->chunk_cells * sizeof(uint32_t);
    Status st = objects_measure(read->objects, position, &stored, err);
    if (st != ST_NOT_FOUND)
        return st ? st : codec_check_claim(filters->items, filters->count, stored, least, err);
    *fill = read->array->fill;
    return ST_OK;
}

static Status locate(const Chunked *chunked, const uint64_t *position, Reader *reader, Extent *out,
                     Error *err) {
    (void)reader;
    return objects_locate(((const Read *)chunked)->objects, position, out, err);
}

static Status fetch(const Chunked *chunked, const uint64_t (*positions)[MAX_RANK], size_t count,
                    Error *err) {
    return objects_fetch(((const Read *)chunked)->objects, positions, count, err);
}

/* Cuts the box at the edges of shards along `axis` and those after it. */
static Status read_shards(const Read *read, Box box, size_t axis, uint64_t *shard, uint8_t *out,
                          const uint64_t *strides, Error *err) {
    Objects *objects = read->objects;
    if (axis == box.rank) {
        Status st = objects_enter_shard(objects, shard, err);
        if (!st) st = chunks_read_into(&read->chunked, &box, objects->reader, out, strides, err);
        if (!st && objects->reader->source)
            st = source_check_unchanged(objects->reader->source, err);
        return st ? error_wrap(err, st, "shard %s", objects->shard_path) : ST_OK;
    }
    uint64_t length = read->array->object_shape[read->array->order[axis]];
    for (uint64_t end = box.start[axis] + box.count[axis]; box.start[axis] < end;
         box.start[axis] += box.count[axis]) {
        shard[axis] = box.start[axis] / length;
        box.count[axis] = MIN(end, (shard[axis] + 1) * length) - box.start[axis];
        TRY(read_shards(read, box, axis + 1, shard, out, strides, err));
        out += box.count[axis] * strides[axis];
    }
    return ST_OK;
}

Status zarr_read(Dataset *dataset, const Variable *variable, const Box *box, Reader *reader,
                 Arena *arena, void *out, Error *err) {
    const ZarrArray *array = variable->storage;
    const char *obstacle = variable->unsupported ? variable->unsupported : array->unreadable;
    if (obstacle) return error_set(err, ST_UNSUPPORTED, "%s", obstacle);
    bool is_text = type_is_text(variable->type);
    uint64_t chunk[MAX_RANK], natural[MAX_RANK], strides[MAX_RANK], shard[MAX_RANK];
    Objects objects = {
        .dataset_id = dataset->id, .array = array, .reader = reader, .gap = &(Gap){""}};
    Read read = {.chunked = {.dataset_id = dataset->id,
                             .context = array,
                             .rank = array->rank,
                             .shape = chunk,
                             .cell_size = type_size(variable->type),
                             .load_part = is_text ? load_text : load_numbers,
                             .weigh = weigh,
                             .is_transient = is_text},
                 .objects = &objects,
                 .array = array,
                 .arena = arena,
                 .chunk_cells = 1};
    if (array->sharding)
        read.chunked.locate = locate;
    else if (store_is_remote(reader->access->store, array->key_prefix))
        read.chunked.fetch = fetch;
    Box stored = {.rank = array->rank};
    cells_strides(box->rank, box->count, read.chunked.cell_size, natural);
    for (size_t d = 0; d < array->rank; d++) {
        size_t axis = array->order[d];
        stored.start[d] = box->start[axis];
        stored.count[d] = box->count[axis];
        strides[d] = natural[axis];
        read.chunk_cells *= chunk[d] = array->chunk[axis];
    }
    uint64_t chunks_before = reader->chunks_read;
    Status st = array->sharding
                    ? read_shards(&read, stored, 0, shard, out, strides, err)
                    : chunks_read_into(&read.chunked, &stored, reader, out, strides, err);
    objects_free(&objects);
    if (st || reader->chunks_read == chunks_before) return st;
    if (!objects.lacks_some || !store_is_remote(reader->access->store, array->key_prefix))
        return snapshot_check(reader->access, &array->snapshot, err);
    /* The chunks of a store that has been removed from a bucket would pass for unwritten ones. */
    return store_check_unchanged(reader->access, reader->entry, format_zarr.selector.markers, err);
}

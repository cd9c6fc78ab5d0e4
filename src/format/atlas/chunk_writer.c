#include "format/atlas/chunk_writer.h"

#include <libdeflate.h>
#include <math.h>

#include "format/bundle/cells.h"

/* Far below Atlas's own 8 MiB, so that a query for a few datasets decompresses little else. */
enum { BLOCK_TARGET = 128 << 10 };

/* Atlas marks missing cells by a fill value, so one must be found that no other cell has. */
typedef struct {
    const Variable *variable;
    Type stored;
    Scalar fill;
    bool is_second_choice;
} Encoding;

static Scalar extreme(Type type, bool is_high) {
    static const char last_character[] = "\xF4\x8F\xBF\xBF";
    if (type_is_text(type)) return (Scalar){.text = text_borrow(last_character, is_high ? 4 : 0)};
    bool is_signed = type_is_time(type) || type % 2 == TYPE_I8;
    uint64_t high = UINT64_MAX >> (64 - 8 * type_size(type) + is_signed);
    return (Scalar){.u = is_high ? high : is_signed ? ~high : 0};
}

static Encoding first_encoding(const Variable *variable) {
    Type type = variable->type;
    Encoding encoding = {.variable = variable,
                         .stored = type == TYPE_TIME       ? TYPE_TIME_NS
                                   : type == TYPE_BOOL     ? TYPE_U8
                                   : type == TYPE_CALENDAR ? TYPE_TEXT
                                                           : type};
    if (type_is_float(type))
        encoding.fill.f = NAN;
    else if (variable->fill)
        encoding.fill = values_get(&(Values){type, 1, (void *)variable->fill, NULL}, 0);
    else
        encoding.fill = extreme(encoding.stored,
                                type_is_integer(encoding.stored) && encoding.stored % 2 != TYPE_I8);
    return encoding;
}

static bool counts_micros(const Encoding *encoding) {
    return encoding->variable->type == TYPE_TIME && encoding->stored == TYPE_TIME_NS;
}

/* Changes an encoding that cannot hold these cells; *is_kept tells if it could. */
static Status revise(Encoding *encoding, const Range *range, bool *is_kept, Error *err) {
    const int64_t limit = INT64_MAX / NANOS_PER_MICRO;
    Type type = encoding->variable->type;
    *is_kept = !(counts_micros(encoding) && range->has_value &&
                 (range->min.i < -limit || range->max.i > limit));
    if (!*is_kept) encoding->stored = TYPE_I64; /* before 1678 or after 2262 */
    if (!range->has_null || !range->has_value || type_is_float(type) || encoding->variable->fill)
        return ST_OK;
    while (scalar_compare(type, range->min, encoding->fill) <= 0 &&
           scalar_compare(type, encoding->fill, range->max) <= 0) {
        if (encoding->is_second_choice)
            return error_set(
                err, ST_UNSUPPORTED,
                "Atlas needs a spare value for missing cells, and these span their whole type");
        encoding->fill =
            extreme(encoding->stored,
                    !scalar_compare(type, encoding->fill, extreme(encoding->stored, false)));
        encoding->is_second_choice = true;
        *is_kept = false;
    }
    return ST_OK;
}

#define DEFINE_PUT(bits)                                                              \
    KERNEL static void put_##bits(const Values *values, uint64_t factor, Scalar fill, \
                                  uint8_t *restrict out) {                            \
        const uint##bits##_t *cells = values->data;                                   \
        const uint8_t *valid = values->valid;                                         \
        for (size_t i = 0, count = values->count; i < count; i++) {                   \
            uint##bits##_t cell = bits == 64 ? cells[i] * factor : cells[i];          \
            if (valid) cell = valid[i] ? cell : (uint##bits##_t)fill.u;               \
            memcpy(out + i * sizeof cell, &cell, sizeof cell);                        \
        }                                                                             \
    }
DEFINE_PUT(8)
DEFINE_PUT(16)
DEFINE_PUT(32)
DEFINE_PUT(64)

static Status encode(const Encoding *encoding, const Values *values, Buffer *out, ChunkPlace *place,
                     Error *err) {
    static void (*const put[])(const Values *, uint64_t, Scalar,
                               uint8_t *) = {[1] = put_8, [2] = put_16, [4] = put_32, [8] = put_64};
    size_t start = out->size, size = type_size(values->type);
    if (type_is_text(values->type)) {
        uint64_t total = text_cells_size(values, &encoding->fill.text),
                 offsets = 4 * (values->count + 1);
        if (total <= INT32_MAX && buffer_extend(out, offsets + total))
            text_cells_put(values, &encoding->fill.text, out->data + start,
                           out->data + start + offsets);
        if (total > INT32_MAX)
            return error_set(err, ST_LIMIT, "a chunk has more than 2 GiB of text");
    } else if (buffer_extend(out, values->count * size)) {
        Scalar bits = {0};
        values_set(&(Values){.type = encoding->stored, .data = &bits}, 0, encoding->fill);
        put[size](values, counts_micros(encoding) ? NANOS_PER_MICRO : 1, bits, out->data + start);
    }
    place->offset = (uint32_t)start;
    place->size = (uint32_t)(out->size - start);
    return buffer_status(out, err);
}

static Status reserve_block(AtlasColumn *column, uint32_t *number, Error *err) {
    pthread_mutex_lock(&column->base.lock);
    *number = (uint32_t)(column->blocks.size / sizeof(SpilledBlock));
    buffer_append(&column->blocks, &(SpilledBlock){0}, sizeof(SpilledBlock));
    Status st = buffer_status(&column->blocks, err);
    pthread_mutex_unlock(&column->base.lock);
    return st;
}

static Status spill_block(BundleWriter *writer, AtlasColumn *column, uint32_t number, Buffer *plain,
                          Codecs *codecs, Buffer *packed, Error *err) {
    /* LZ4 is the larger of Atlas's two codecs, but decodes measured values several times as fast.
     */
    packed->size = 0;
    buffer_le(packed, plain->size, sizeof(uint32_t));
    TRY(codec_compress(codecs, CODEC_LZ4_BLOCK, 0, (Bytes){plain->data, plain->size}, packed, err));
    SpilledBlock block = {.size = (uint32_t)plain->size,
                          .checksum = libdeflate_crc32(0, packed->data, packed->size)};
    TRY(draft_append(&writer->spill, packed, &block.extent, err));
    pthread_mutex_lock(&column->base.lock);
    ((SpilledBlock *)column->blocks.data)[number] = block;
    pthread_mutex_unlock(&column->base.lock);
    plain->size = 0;
    return ST_OK;
}

Status atlas_close_block(Batch *batch, AtlasPart *part, Error *err) {
    if (!part->block.size) return ST_OK;
    return spill_block(batch->writer, (AtlasColumn *)part->base.column, part->block_number,
                       &part->block, &batch->reader->codecs, &batch->packed, err);
}

/* The cells of the chunk at this place in C order. */
static Box chunk_box(const WrittenArray *array, size_t chunk) {
    Box box = {.rank = array->rank};
    for (size_t d = array->rank; d--;) {
        size_t steps = (array->shape[d] - 1) / array->chunk_shape[d] + 1;
        box.start[d] = chunk % steps * array->chunk_shape[d];
        box.count[d] = MIN(array->chunk_shape[d], array->shape[d] - box.start[d]);
        chunk /= steps;
    }
    return box;
}

static Status write_small(Batch *batch, AtlasPart *part, Dataset *dataset, Encoding *encoding,
                          WrittenArray *array, Error *err) {
    Box box = chunk_box(array, 0);
    Values values;
    TRY(dataset->read_decoded(dataset, encoding->variable, &box, batch->reader, &batch->cells,
                              &values, err));
    range_include(&array->range, &values);
    array->nulls = values_count_nulls(&values);
    TRY(revise(encoding, &array->range, &(bool){0}, err));
    if (!part->block.size)
        TRY(reserve_block((AtlasColumn *)part->base.column, &part->block_number, err));
    array->chunks->block = part->block_number;
    TRY(encode(encoding, &values, &part->block, array->chunks, err));
    return part->block.size < BLOCK_TARGET ? ST_OK : atlas_close_block(batch, part, err);
}

typedef struct {
    Reader reader;
    Arena cells;
    Buffer plain, packed;
} Lane;

typedef struct {
    Batch *batch;
    AtlasColumn *column;
    Dataset *dataset;
    const Encoding *encoding;
    Lane *lanes;
    pthread_mutex_t lock; /* guards the array's statistics, and the batch's arena that holds them */
    WrittenArray *array;
} LargeArray;

static Status merge_statistics(LargeArray *large, const Values *values, Error *err) {
    Range range = {0}, *whole = &large->array->range;
    range_include(&range, values);
    uint64_t nulls = values_count_nulls(values);
    pthread_mutex_lock(&large->lock);
    bool is_kept = true;
    for (Scalar *bound = &range.min;
         range.has_value && type_is_text(values->type) && bound <= &range.max; bound++)
        is_kept &= text_copy(&large->batch->cells, text_data(&bound->text), bound->text.size,
                             &bound->text);
    if (range.has_value &&
        (!whole->has_value || scalar_compare(values->type, range.min, whole->min) < 0))
        whole->min = range.min;
    if (range.has_value &&
        (!whole->has_value || scalar_compare(values->type, range.max, whole->max) > 0))
        whole->max = range.max;
    whole->has_value |= range.has_value;
    whole->has_null |= range.has_null;
    large->array->nulls += nulls;
    pthread_mutex_unlock(&large->lock);
    return is_kept ? ST_OK : error_nomem(err);
}

static Status write_chunk(void *context, size_t chunk, size_t lane_number, Error *err) {
    LargeArray *large = context;
    Lane *lane = &large->lanes[lane_number];
    BundleWriter *writer = large->batch->writer;
    ChunkPlace *place = &large->array->chunks[chunk];
    Box box = chunk_box(large->array, chunk);
    Values values;
    arena_reset(&lane->cells);
    TRY(access_check_cancelled(writer->access, err));
    TRY(large->dataset->read_decoded(large->dataset, large->encoding->variable, &box, &lane->reader,
                                     &lane->cells, &values, err));
    TRY(merge_statistics(large, &values, err));
    TRY(encode(large->encoding, &values, &lane->plain, place, err));
    TRY(reserve_block(large->column, &place->block, err));
    return spill_block(writer, large->column, place->block, &lane->plain, &lane->reader.codecs,
                       &lane->packed, err);
}

/* Only all of its cells tell whether the encoding fits, so in rare cases it is written again. */
static Status write_large(Batch *batch, AtlasPart *part, Dataset *dataset, Encoding *encoding,
                          WrittenArray *array, Error *err) {
    Pool *pool = batch->writer->pool;
    LargeArray large = {batch,
                        (AtlasColumn *)part->base.column,
                        dataset,
                        encoding,
                        ARENA_NEW(&batch->cells, Lane, pool_size(pool)),
                        PTHREAD_MUTEX_INITIALIZER,
                        array};
    if (!large.lanes) return error_nomem(err);
    const Reader *shared = batch->reader;
    for (size_t i = 0; i < pool_size(pool); i++)
        large.lanes[i].reader =
            (Reader){.access = shared->access, .entry = shared->entry, .source = shared->source};
    Status st = ST_OK;
    for (bool is_kept = false; !st && !is_kept;) {
        array->nulls = 0;
        if (!(st = pool_for(pool, array->chunk_count, write_chunk, &large, err)))
            st = revise(encoding, &array->range, &is_kept, err);
    }
    for (Lane *lane = large.lanes; lane < large.lanes + pool_size(pool); lane++) {
        reader_free(&lane->reader);
        arena_free(&lane->cells);
        buffer_free(&lane->plain);
        buffer_free(&lane->packed);
    }
    return st;
}

Status atlas_write_cells(Batch *batch, AtlasPart *part, Dataset *dataset, const Variable *variable,
                         WrittenArray *out, Error *err) {
    *out = (WrittenArray){.rank = variable->rank, .chunk_count = 1, .cells = 1};
    for (size_t d = 0; d < variable->rank; d++) {
        uint64_t length = dataset->dimensions[variable->dimensions[d]].length;
        if (length > UINT32_MAX || __builtin_mul_overflow(out->cells, length, &out->cells))
            return error_set(
                err, ST_LIMIT,
                "Atlas holds at most 2^32 - 1 cells along a dimension, and 2^64 in all");
        out->shape[d] = (uint32_t)length;
        out->chunk_shape[d] = (uint32_t)MAX(variable->chunk ? variable->chunk[d] : length, 1);
        out->chunk_count *= (length + out->chunk_shape[d] - 1) / out->chunk_shape[d];
    }
    if (!(out->chunks = arena_alloc(&batch->cells, out->chunk_count, sizeof(ChunkPlace))))
        return error_nomem(err);
    Encoding encoding = first_encoding(variable);
    if (out->chunk_count)
        TRY((out->chunk_count == 1 ? write_small : write_large)(batch, part, dataset, &encoding,
                                                                out, err));
    out->stored = encoding.stored;
    out->fill = encoding.fill;
    if (counts_micros(&encoding)) {
        out->range.min.i *= NANOS_PER_MICRO;
        out->range.max.i *= NANOS_PER_MICRO;
    }
    return ST_OK;
}

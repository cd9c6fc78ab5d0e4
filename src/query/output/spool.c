#include "query/output/spool.h"

#include <float.h>
#include <unistd.h>

#include "query/output/text.h"

Type spool_type(const Column *column) {
    switch (column->kind) {
    case COLUMN_BOOL: return TYPE_I8;
    case COLUMN_INT:
    case COLUMN_DATE:
    case COLUMN_TIMESTAMP: return (Type)(TYPE_I8 + 2 * __builtin_ctz((unsigned)column->width));
    case COLUMN_UINT: return (Type)(TYPE_U8 + 2 * __builtin_ctz((unsigned)column->width));
    case COLUMN_FLOAT: return column->width == 4 ? TYPE_F32 : TYPE_F64;
    case COLUMN_NULL:
    case COLUMN_DECIMAL: return TYPE_F64;
    default: return TYPE_TEXT;
    }
}

#define AS_MEMBER(tag, T) T tag;
static const union {
    NUMERIC_TYPES(AS_MEMBER)
} highest[] = {{.I8 = INT8_MAX},   {.U8 = UINT8_MAX},   {.I16 = INT16_MAX}, {.U16 = UINT16_MAX},
               {.I32 = INT32_MAX}, {.U32 = UINT32_MAX}, {.I64 = INT64_MAX}, {.U64 = UINT64_MAX},
               {.F32 = FLT_MAX},   {.F64 = DBL_MAX}};

const void *highest_value(Type type) {
    return &highest[type];
}

KERNEL static bool holds_highest(Type type, const void *cells, const uint8_t *present,
                                 size_t count) {
    int found = 0;
    switch (type) {
#define AS_CASE(tag, T)                                                         \
    case TYPE_##tag:                                                            \
        for (size_t i = 0; i < count; i++)                                      \
            found |= present[i] & (((const T *)cells)[i] == highest[type].tag); \
        break;
        NUMERIC_TYPES(AS_CASE)
    default: break;
    }
    return found;
}

typedef struct {
    Buffer blocks, present, text, packed;
    Codecs codecs;
} Scratch;

static void append_cells(Cell cell, size_t count, const uint8_t *present, Buffer *text,
                         Buffer *out) {
    ColumnKind kind = cell.column->kind;
    bool is_text = spool_type(cell.column) == TYPE_TEXT;
    if (!is_text && kind != COLUMN_NULL && kind != COLUMN_BOOL && kind != COLUMN_DECIMAL) {
        buffer_append(out, cell_value(cell), count * (size_t)cell.column->width);
        return;
    }
    for (size_t i = 0; i < count; i++, cell.at++) {
        if (is_text) {
            Bytes bytes = cell_text(cell, text);
            buffer_append(out, bytes.data, strnlen((const char *)bytes.data, bytes.size));
            buffer_le(out, 0, 1);
        } else if (kind == COLUMN_BOOL) {
            buffer_le(out, bit_get(cell.array->buffers[1], cell.at), 1);
        } else {
            buffer_append(out, &(double){present[i] ? cell_double(cell) : 0}, sizeof(double));
        }
    }
}

Status spool_store(Spool *spool, const void *bytes, size_t size, Block *out, Error *err) {
    *out = (Block){.offset = atomic_fetch_add(&spool->size, size), .size = size};
    TRY_IN(file_write_at(spool->file, bytes, size, out->offset, err), err, "a temporary file");
    return ST_OK;
}

/* Coordinates repeat so much that packing them is faster than the file system; measurements do not.
 */
static Status store_cells(Spool *spool, const Buffer *cells, Scratch *scratch, Block *out,
                          Error *err) {
    enum { SAMPLE_BYTES = 32 << 10, LEAST_RATIO = 3 };
    Buffer *packed = &scratch->packed;
    Bytes sample = {cells->data, MIN(cells->size, SAMPLE_BYTES)};
    packed->size = 0;
    TRY(codec_compress(&scratch->codecs, CODEC_LZ4_BLOCK, 1, sample, packed, err));
    if (packed->size * LEAST_RATIO > sample.size)
        return spool_store(spool, cells->data, cells->size, out, err);
    packed->size = 0;
    TRY(codec_compress(&scratch->codecs, CODEC_LZ4_BLOCK, 1, (Bytes){cells->data, cells->size},
                       packed, err));
    TRY(spool_store(spool, packed->data, packed->size, out, err));
    *out = (Block){out->offset, cells->size, .packed_size = packed->size};
    return ST_OK;
}

static Status store_column(Spool *spool, Batch *batch, size_t index, Block *out, Error *err) {
    Scratch *scratch = batch->state;
    SpooledColumn *column = &spool->columns[index];
    Buffer *cells = &batch->bytes;
    scratch->present.size = cells->size = 0;
    for (const ArrowArray *part = batch->parts; part < batch->parts + batch->part_count; part++) {
        Cell cell = cell_of(spool->output->columns, part, index, 0);
        uint8_t *present = buffer_extend(&scratch->present, (size_t)part->length);
        if (!present) return error_nomem(err);
        cells_presence(cell, (size_t)part->length, present);
        append_cells(cell, (size_t)part->length, present, &scratch->text, cells);
    }
    const uint8_t *present = scratch->present.data;
    bool has_nulls = memchr(present, 0, batch->rows);
    if (has_nulls) buffer_append(cells, present, batch->rows);
    TRY(buffer_status(&scratch->text, err));
    TRY(buffer_status(cells, err));
    if (has_nulls) column->has_nulls = true;
    if (holds_highest(column->type, cells->data, present, batch->rows)) column->has_highest = true;
    TRY(store_cells(spool, cells, scratch, out, err));
    out->has_nulls = has_nulls;
    return ST_OK;
}

static Status store_batch(void *context, Batch *batch, Error *err) {
    Spool *spool = context;
    Buffer *blocks = &((Scratch *)batch->state)->blocks;
    blocks->size = 0;
    for (size_t i = 0; i < spool->output->column_count; i++) {
        Block *block = buffer_extend(blocks, sizeof *block);
        if (!block) return error_nomem(err);
        TRY(store_column(spool, batch, i, block, err));
    }
    return ST_OK;
}

static Status list_batch(void *context, Batch *batch, Error *err) {
    Spool *spool = context;
    Arena *arena = &spool->output->arena;
    const Buffer *blocks = &((Scratch *)batch->state)->blocks;
    Block *kept = arena_copy(arena, blocks->data, blocks->size);
    spool->batches = arena_grow(arena, spool->batches, spool->batch_count, sizeof(SpooledBatch));
    if (!kept || !spool->batches) return error_nomem(err);
    spool->batches[spool->batch_count++] = (SpooledBatch){batch->rows, kept};
    return ST_OK;
}

static void free_scratch(void *state) {
    Scratch *scratch = state;
    buffer_free(&scratch->blocks);
    buffer_free(&scratch->present);
    buffer_free(&scratch->text);
    buffer_free(&scratch->packed);
    codecs_free(&scratch->codecs);
}

Status spool_open(Output *output, Spool *out, Error *err) {
    static const BatchSteps steps = {store_batch, list_batch, sizeof(Scratch),
                                     .free_state = free_scratch};
    *out = (Spool){.output = output, .file = -1};
    if (!(out->columns = ARENA_NEW(&output->arena, SpooledColumn, output->column_count)))
        return error_nomem(err);
    for (size_t i = 0; i < output->column_count; i++)
        out->columns[i].type = spool_type(&output->columns[i]);
    TRY(output_scratch(output, &out->file, err));
    return output_batches(output, &steps, out, err);
}

void spool_close(Spool *spool) {
    if (spool->file >= 0) close(spool->file);
}

static Status read_block(const Spool *spool, const Block *block, Arena *arena, void *out,
                         Error *err) {
    if (!block->packed_size)
        return file_read_all(spool->file, out, block->size, block->offset, err);
    uint8_t *packed = arena_alloc(arena, block->packed_size, 1);
    if (!packed) return error_nomem(err);
    TRY(file_read_all(spool->file, packed, block->packed_size, block->offset, err));
    Codecs codecs = {0};
    Status st = codec_decode(&codecs, &(Filter){.id = CODEC_LZ4_BLOCK}, 1,
                             (Bytes){packed, block->packed_size}, out, block->size, err);
    codecs_free(&codecs);
    return st;
}

Status spool_load(const Spool *spool, const Block *block, Type type, uint64_t rows, Arena *arena,
                  Values *out, Error *err) {
    TRY(access_check_cancelled(spool->output->access, err));
    char *bytes = arena_alloc(arena, block->size, 1);
    if (!bytes) return error_nomem(err);
    TRY(read_block(spool, block, arena, bytes, err));
    *out = (Values){type, rows, bytes,
                    block->has_nulls ? (uint8_t *)bytes + block->size - rows : NULL};
    if (type != TYPE_TEXT) return ST_OK;
    char **strings = out->data = arena_alloc(arena, rows, sizeof *strings);
    if (!strings) return error_nomem(err);
    for (size_t i = 0; i < rows; i++, bytes += strlen(bytes) + 1) strings[i] = bytes;
    return ST_OK;
}

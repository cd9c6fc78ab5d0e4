/* read_arrow: the IPC reader behind the tabular scan, with a batch for each unit. */
#include "engine/arrow_vectors.h"
#include "engine/datasets.h"
#include "engine/tabular_direct.h"
#include "wire/ipc_reader.h"

static void append_key(const ArrowSchema *field, Buffer *key) {
    buffer_append(key, field->name, strlen(field->name) + 1);
    buffer_append(key, field->format, strlen(field->format) + 1);
    buffer_le(key, (uint64_t)field->n_children << 1 | (field->dictionary != NULL), 8);
    if (field->dictionary) append_key(field->dictionary, key);
    for (int64_t i = 0; i < field->n_children; i++) append_key(field->children[i], key);
}

static Status inspect(const TabularCall *call, TabularFile *file, Source *source, Arena *arena,
                      Error *err) {
    (void)call;
    Arena scratch = {0};
    Buffer key = {0};
    IpcReader *reader;
    Status st = ipc_reader_open(source, &scratch, &reader, err);
    if (!st) {
        const ArrowSchema *schema = ipc_reader_schema(reader);
        file->rows = file->entry.size / (sizeof(float) * (uint64_t)MAX(schema->n_children, 1));
        append_key(schema, &key);
        st = tabular_take_key(file, &key, arena, err);
    }
    arena_free(&scratch);
    return st;
}

/* TYPE_COUNT unless its cells mean just what is stored. */
static Type cells_of(const IpcField *field) {
    const ArrowType *type = &field->type;
    if (type->tag == ARROW_BOOL) return TYPE_BOOL;
    if (type->tag == ARROW_UTF8 || type->tag == ARROW_LARGE_UTF8) return TYPE_TEXT;
    if (!arrow_is_native(field)) return TYPE_COUNT;
    if (type->tag == ARROW_FLOAT) return type->width == 4 ? TYPE_F32 : TYPE_F64;
    bool is_unsigned = type->tag == ARROW_INT && !type->fields[1];
    return (Type)(TYPE_I8 + 2 * __builtin_ctz((unsigned)type->width) + is_unsigned);
}

static Status describe(TabularCall *call, const TabularFile *file, Source *source, Shape *shape,
                       Error *err) {
    (void)file;
    IpcReader *reader;
    TRY(ipc_reader_open(source, &call->arena, &reader, err));
    const IpcField *root = ipc_field(ipc_reader_schema(reader));
    for (int64_t c = 0; c < root->schema.n_children; c++) {
        const IpcField *field = ipc_child(root, c);
        TRY(shape_add(call, shape, field->schema.name,
                      field->type.tag == ARROW_NULL
                          ? duckdb_create_logical_type(DUCKDB_TYPE_SQLNULL)
                          : arrow_logical_type(field),
                      err));
        shape->columns[c].cells = cells_of(field);
    }
    return ST_OK;
}

typedef struct {
    IpcReader *reader;
    const IpcField *root;
    const IpcNeed *needs;
    size_t batch_count, next_batch;
} ArrowFile;

typedef struct {
    size_t index;
    ArrowArray batch;
    Codecs codecs;
    Arena scratch;
} ArrowUnit;

/* Vectors are filled by the types in the file, so these must be the ones that were bound. */
static bool has_key(const ArrowSchema *schema, Bytes bound) {
    Buffer key = {0};
    append_key(schema, &key);
    bool is_equal =
        !key.failed && key.size == bound.size && !memcmp(key.data, bound.data, key.size);
    buffer_free(&key);
    return is_equal;
}

static Status open_file(OpenFile *file, Error *err) {
    ArrowFile *arrow = file->state;
    TRY(ipc_reader_open(file->source, &file->arena, &arrow->reader, err));
    arrow->root = ipc_field(ipc_reader_schema(arrow->reader));
    if (!has_key(&arrow->root->schema, file->file->key))
        return error_set(err, ST_IO, "the file has changed");
    IpcNeed *needs = ARENA_NEW(&file->arena, IpcNeed, file->file->shape->count);
    if (!(arrow->needs = needs)) return error_nomem(err);
    for (size_t i = 0; i < file->projected_count; i++) {
        size_t c = file->projected[i].column;
        bool is_direct =
            arrow_is_native(ipc_child(arrow->root, (int64_t)c)) && !source_is_remote(file->source);
        needs[c] = is_direct ? IPC_LOCATE : IPC_LOAD;
    }
    return ipc_reader_prepare(arrow->reader, needs, &arrow->batch_count, err);
}

static Status cut(Unit *unit, bool *found, Error *err) {
    (void)err;
    ArrowFile *file = unit->file->state;
    ((ArrowUnit *)unit->state)->index = file->next_batch;
    *found = file->next_batch++ < file->batch_count;
    return ST_OK;
}

static Status load(Unit *unit, Error *err) {
    const ArrowFile *file = unit->file->state;
    ArrowUnit *arrow = unit->state;
    return ipc_reader_batch(file->reader, arrow->index, file->needs, &arrow->codecs, &unit->arena,
                            &arrow->batch, err);
}

/* Values that the reader has only located come straight from the file. */
static Status copy_native(Source *source, const ArrowArray *array, Extent extent, void *out,
                          Error *err) {
    if (array->buffers[1]) {
        memcpy(out, (const char *)array->buffers[1] + extent.offset, extent.size);
        return ST_OK;
    }
    extent.offset += *(const uint64_t *)array->private_data;
    return source_read(source, extent, out, err);
}

static Status fill_native(const Unit *unit, const ArrowArray *array, size_t width, size_t rows,
                          duckdb_vector vector, Error *err) {
    if (array->null_count)
        vector_copy_validity(vector, (const char *)array->buffers[0] + unit->next_row / 8, rows);
    return copy_native(unit->file->source, array, (Extent){unit->next_row * width, rows * width},
                       duckdb_vector_get_data(vector), err);
}

static Status emit(Unit *unit, duckdb_data_chunk output, size_t *rows, Error *err) {
    const OpenFile *file = unit->file;
    ArrowUnit *arrow = unit->state;
    *rows = MIN((size_t)arrow->batch.length - unit->next_row, duckdb_vector_size());
    for (size_t i = 0; *rows && i < file->projected_count; i++) {
        const IpcField *field =
            ipc_child(((const ArrowFile *)file->state)->root, (int64_t)file->projected[i].column);
        const ArrowArray *array = arrow->batch.children[file->projected[i].column];
        duckdb_vector vector = duckdb_data_chunk_get_vector(output, file->projected[i].output);
        arena_reset(&arrow->scratch);
        TRY_IN(arrow_is_native(field)
                   ? fill_native(unit, array, (size_t)field->type.width, *rows, vector, err)
                   : arrow_fill_vector(field, array, unit->next_row, *rows, &arrow->scratch, vector,
                                       err),
               err, "column %s", field->schema.name);
    }
    return ST_OK;
}

static void destroy(Unit *unit) {
    ArrowUnit *arrow = unit->state;
    codecs_free(&arrow->codecs);
    arena_free(&arrow->scratch);
}

static const ScanFormat scan = {.file_state_size = sizeof(ArrowFile),
                                .unit_state_size = sizeof(ArrowUnit),
                                .open = open_file,
                                .cut = cut,
                                .load = load,
                                .emit = emit,
                                .destroy = destroy};

/* The engine's share of the time is small for a larger file. */
static Status fits(const TabularFile *file, Access *access, uint64_t bytes, bool *out, Error *err) {
    (void)access, (void)err;
    *out = file->entry.size <= bytes;
    return ST_OK;
}

static size_t count_batches(const OpenFile *file) {
    return ((const ArrowFile *)file->state)->batch_count;
}

static Status borrow_text(const ArrowArray *array, int32_t width, Values *out, Error *err) {
    for (int64_t row = 0; row < (int64_t)out->count; row++) {
        int64_t start = offset_get(array->buffers[1], width, row),
                size = row_is_valid(array, row)
                           ? offset_get(array->buffers[1], width, row + 1) - start
                           : 0;
        if (size > INT32_MAX) return error_set(err, ST_LIMIT, "a text of more than 2 GB");
        ((Text *)out->data)[row] =
            size ? text_borrow((const char *)array->buffers[2] + start, (uint32_t)size) : (Text){0};
    }
    return ST_OK;
}

static Status take_cells(const OpenFile *file, size_t column, const ArrowArray *batch,
                         ColumnSlice slice, Error *err) {
    const IpcField *field = ipc_child(((const ArrowFile *)file->state)->root, (int64_t)column);
    const ArrowArray *array = batch->children[column];
    size_t rows = MIN((uint64_t)batch->length, slice.most_rows);
    Arena *arena = slice.arena;
    Values *out = &slice.out[column];
    *out =
        (Values){file->file->shape->columns[column].cells, rows, (void *)array->buffers[1], NULL};
    if (array->null_count) {
        if (!(out->valid = arena_alloc(arena, rows, 1))) return error_nomem(err);
        widen_bits(array->buffers[0], 0, rows, out->valid);
    }
    bool is_native = arrow_is_native(field);
    if (is_native && out->data) return ST_OK;
    size_t size = type_size(out->type);
    if (!(out->data = arena_alloc(arena, rows, size))) return error_nomem(err);
    if (is_native)
        return copy_native(file->source, array, (Extent){0, rows * size}, out->data, err);
    if (out->type == TYPE_TEXT) return borrow_text(array, field->type.width, out, err);
    widen_bits(array->buffers[1], 0, rows, out->data);
    return ST_OK;
}

static Status decode(const OpenFile *file, ColumnSlice slice, Error *err) {
    const ArrowFile *arrow = file->state;
    IpcNeed *needs = ARENA_NEW(slice.arena, IpcNeed, file->projected_count);
    if (!needs) return error_nomem(err);
    for (size_t c = slice.first; c < slice.end; c++) needs[c] = arrow->needs[c];
    Codecs codecs = {0};
    ArrowArray batch;
    Status st =
        ipc_reader_batch(arrow->reader, slice.unit, needs, &codecs, slice.arena, &batch, err);
    codecs_free(&codecs);
    for (size_t c = slice.first; !st && c < slice.end; c++)
        st = take_cells(file, c, &batch, slice, err);
    return st;
}

static const DirectFormat direct = {fits, count_batches, decode, .knows_rows = false};

const TabularFormat tabular_arrow = {.name = "arrow",
                                     .selector = &arrow_selector,
                                     .parameters = (const char *const[]){NULL},
                                     .inspect = inspect,
                                     .describe = describe,
                                     .scan = &scan,
                                     .direct = &direct};

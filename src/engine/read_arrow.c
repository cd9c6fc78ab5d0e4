/* read_arrow: the IPC reader behind the tabular scan, with a batch for each unit. */
#include "engine/arrow_vectors.h"
#include "engine/datasets.h"
#include "engine/tabular_scan.h"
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
    }
    return ST_OK;
}

typedef struct {
    IpcReader *reader;
    const IpcField *root;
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
    if (!needs) return error_nomem(err);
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
    return ipc_reader_batch(file->reader, arrow->index, &arrow->codecs, &unit->arena, &arrow->batch,
                            err);
}

/* Values that the reader has only located go from the file straight into the vector. */
static Status fill_native(const Unit *unit, const ArrowArray *array, size_t width, size_t rows,
                          duckdb_vector vector, Error *err) {
    Extent extent = {unit->next_row * width, rows * width};
    void *data = duckdb_vector_get_data(vector);
    if (array->null_count)
        vector_copy_validity(vector, (const char *)array->buffers[0] + unit->next_row / 8, rows);
    if (array->buffers[1]) {
        memcpy(data, (const char *)array->buffers[1] + extent.offset, extent.size);
        return ST_OK;
    }
    extent.offset += *(const uint64_t *)array->private_data;
    return source_read(unit->file->source, extent, data, err);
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

const TabularFormat tabular_arrow = {.name = "arrow",
                                     .selector = &arrow_selector,
                                     .parameters = (const char *const[]){NULL},
                                     .inspect = inspect,
                                     .describe = describe,
                                     .scan = &scan};

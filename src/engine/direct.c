#include "engine/direct.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "scan/statistics.h"

/* An array of this size is still in the core's cache when a writer takes it. */
enum { ARRAY_BYTES = 1 << 20, MOST_ROWS = 64000, ROW_STEP = 64 };
enum { WIDE_ROWS = 2048, WIDE_BYTES = 6 << 20 };

typedef struct {
    ArrowArray array;
    const void *buffers[3];
    char *cells;    /* for text, offsets */
    uint8_t *valid; /* a byte for each row, packed in place at the end; NULL while all are valid */
    Buffer text;
} Filling;

/* One allocation: this, the columns, pointers to their arrays, then their cells. */
typedef struct {
    const void *no_validity;
    size_t size, count, rows, capacity, text_size;
    Filling columns[];
} Batch;

/* Allocations of ARRAY_BYTES. The C library would give their pages back between arrays. */
static _Atomic(Batch *) spares[8];

static size_t arrow_width(Type type) {
    return type_is_text(type) ? sizeof(int32_t) : type_size(type);
}

static ArrowArray **children_of(Batch *batch) {
    return (ArrowArray **)(batch->columns + batch->count);
}

/* One call brings pages in faster than a fault for each. */
static void *allocate(size_t size, bool is_filled) {
    enum { PAGE = 4096, POPULATE_WRITE = 23 }; /* older headers lack MADV_POPULATE_WRITE */
    char *memory = malloc(size);
    size_t skipped = -(uintptr_t)memory % PAGE;
    if (memory && is_filled) madvise(memory + skipped, size - skipped, POPULATE_WRITE);
    return memory;
}

static Batch *batch_create(const Direct *direct) {
    size_t width = 0, count = direct->count;
    for (size_t i = 0; i < count; i++) width += arrow_width(direct->types[i]);
    size_t head = sizeof(Batch) + count * (sizeof(Filling) + sizeof(ArrowArray *));
    /* Writers and clients pay for each column of an array, so a wide one is larger. */
    size_t roomy = MIN(MAX(WIDE_ROWS * width, ARRAY_BYTES), WIDE_BYTES);
    size_t size = MAX(head + 4 * ROW_STEP * width, roomy);
    /* One step is left over, for the last offset of text. */
    size_t capacity = MIN(((size - head) / MAX(width, 1) / ROW_STEP - 1) * ROW_STEP, MOST_ROWS);
    Batch *batch = NULL;
    for (size_t i = 0; size == ARRAY_BYTES && !batch && i < COUNT_OF(spares); i++)
        batch = atomic_exchange(&spares[i], NULL);
    if (!batch && !(batch = allocate(size, direct->is_long))) return NULL;
    *batch = (Batch){.size = size, .count = count, .capacity = capacity};
    char *cells = (char *)batch + head;
    for (size_t i = 0; i < count; i++) {
        batch->columns[i] = (Filling){.cells = memset(cells, 0, sizeof(int32_t))};
        cells += (capacity + ROW_STEP) * arrow_width(direct->types[i]);
    }
    return batch;
}

static void batch_destroy(Batch *batch) {
    for (size_t i = 0; batch && i < batch->count; i++) {
        free(batch->columns[i].valid);
        buffer_free(&batch->columns[i].text);
    }
    for (size_t i = 0; batch && batch->size == ARRAY_BYTES && i < COUNT_OF(spares); i++)
        batch = atomic_exchange(&spares[i], batch);
    free(batch);
}

static bool add_validity(const Batch *batch, Filling *column, const Vector *vector, size_t rows) {
    if (!vector->has_nulls || !memchr(vector->valid, 0, rows)) return true;
    if (!column->valid) {
        if (!(column->valid = malloc(batch->capacity))) return false;
        memset(column->valid, 1, batch->capacity);
    }
    memcpy(column->valid + batch->rows, vector->valid, rows);
    return true;
}

static Status add_text(Batch *batch, Filling *column, const Vector *vector, size_t rows,
                       Error *err) {
    const Text *cells = vector->data;
    size_t total = 0;
    for (size_t i = 0; i < rows; i++)
        total += !vector->has_nulls || vector->valid[i] ? cells[i].size : 0;
    if (column->text.size + total > INT32_MAX)
        return error_set(err, ST_LIMIT, "more than 2 GB of one column in a batch");
    char *at = buffer_extend(&column->text, total + TEXT_INLINE);
    if (!at) return error_nomem(err);
    column->text.size -= TEXT_INLINE;
    batch->text_size += total;
    int32_t *ends = (int32_t *)column->cells + batch->rows + 1;
    for (size_t i = 0; i < rows; i++) {
        if (!vector->has_nulls || vector->valid[i]) at = text_put(at, &cells[i]);
        ends[i] = (int32_t)(at - (char *)column->text.data);
    }
    return ST_OK;
}

static bool make_vectors(Direct *direct, size_t rows) {
    Vector *vectors = arena_alloc(direct->arena, direct->count, sizeof *vectors);
    for (size_t i = 0; vectors && i < direct->count; i++)
        if (type_is_text(direct->types[i]) &&
            !(vectors[i].data = arena_alloc(direct->arena, rows, sizeof(Text))))
            return false;
    return (direct->vectors = vectors);
}

static Status fill(Direct *direct, Batch *batch, Error *err) {
    size_t most = MIN(batch->capacity, VECTOR_ROWS);
    if (!direct->vectors && !make_vectors(direct, most)) return error_nomem(err);
    Vector *vectors = direct->vectors;
    for (size_t rows = 1; rows && batch->rows < batch->capacity && batch->text_size < ARRAY_BYTES;
         batch->rows += rows) {
        for (size_t i = 0; i < batch->count; i++) {
            Type type = direct->types[i];
            vectors[i].has_nulls = false;
            if (!type_is_text(type))
                vectors[i].data = batch->columns[i].cells + batch->rows * type_size(type);
        }
        TRY(direct->next(direct, MIN(batch->capacity - batch->rows, most), vectors, &rows, err));
        for (size_t i = 0; rows && i < batch->count; i++) {
            if (!add_validity(batch, &batch->columns[i], &vectors[i], rows))
                return error_nomem(err);
            if (type_is_text(direct->types[i]))
                TRY(add_text(batch, &batch->columns[i], &vectors[i], rows, err));
        }
    }
    return ST_OK;
}

static void release_column(ArrowArray *array) {
    array->release = NULL;
}

static void release_batch(ArrowArray *array) {
    batch_destroy(array->private_data);
    array->release = NULL;
}

static ArrowArray batch_export(Batch *batch) {
    int64_t rows = (int64_t)batch->rows;
    for (size_t i = 0; i < batch->count; i++) {
        Filling *column = &batch->columns[i];
        column->array = (ArrowArray){
            .length = rows,
            .null_count = column->valid ? rows - count_kept(column->valid, batch->rows) : 0,
            .n_buffers = column->text.data ? 3 : 2,
            .buffers = column->buffers,
            .release = release_column};
        if (column->valid) pack_validity(column->valid, batch->rows, column->valid);
        column->buffers[0] = column->valid;
        column->buffers[1] = column->cells;
        column->buffers[2] = column->text.data;
        children_of(batch)[i] = &column->array;
    }
    return (ArrowArray){.length = rows,
                        .n_buffers = 1,
                        .buffers = &batch->no_validity,
                        .n_children = (int64_t)batch->count,
                        .children = children_of(batch),
                        .release = release_batch,
                        .private_data = batch};
}

Status direct_next(Direct *direct, ArrowArray *out, Error *err) {
    Batch *batch = batch_create(direct);
    Status st = batch ? fill(direct, batch, err) : error_nomem(err);
    direct->is_long = !st && batch->rows == batch->capacity && batch->capacity < MOST_ROWS;
    if (st || !batch->rows)
        batch_destroy(batch);
    else
        *out = batch_export(batch);
    return st;
}

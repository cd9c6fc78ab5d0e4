#include "engine/direct.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "array/chunks.h"
#include "scan/statistics.h"

/* An array of this size is still in the core's cache when a writer takes it. */
enum { ARRAY_BYTES = 1 << 20, MOST_ROWS = 64000, ROW_STEP = 64 };
enum { WIDE_ROWS = 2048, WIDE_BYTES = 6 << 20 };

typedef struct {
    ArrowArray array;
    const void *buffers[3];
    char *cells;    /* for text, offsets; NULL while every row is missing */
    uint8_t *valid; /* a byte for each row, packed in place at the end; NULL while all are valid */
    Buffer text;
} Filling;

/* One allocation: this, the columns, pointers to their arrays, then their cells. */
typedef struct {
    const void *no_validity;
    size_t size, used, count, rows, capacity, text_size;
    Filling columns[];
} Batch;

/* The C library would give their pages back between arrays. */
static _Atomic(Batch *) spares[8], wide_spares[2];
/* The cells, offsets and validity of each column that has no value in an array. Never written. */
static int64_t zeros[MOST_ROWS];

static size_t arrow_width(Type type) {
    return type_is_text(type) ? sizeof(int32_t) : type_size(type);
}

static ArrowArray **children_of(Batch *batch) {
    return (ArrowArray **)(batch->columns + batch->count);
}

/* One call brings pages in faster than a fault for each. */
static void *allocate(size_t size, size_t filled) {
    enum { PAGE = 4096, POPULATE_WRITE = 23 }; /* older headers lack MADV_POPULATE_WRITE */
    char *memory = malloc(size);
    size_t skipped = -(uintptr_t)memory % PAGE;
    if (memory && filled > skipped) madvise(memory + skipped, filled - skipped, POPULATE_WRITE);
    return memory;
}

/* Where allocations of this size are kept, and how many. */
static size_t spares_of(size_t size, _Atomic(Batch *) **out) {
    *out = size == ARRAY_BYTES ? spares : wide_spares;
    return size == ARRAY_BYTES ? COUNT_OF(spares) : size == WIDE_BYTES ? COUNT_OF(wide_spares) : 0;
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
    if (size > ARRAY_BYTES) size = MAX(size, WIDE_BYTES);
    Batch *batch = NULL;
    _Atomic(Batch *) *kept;
    for (size_t i = spares_of(size, &kept); !batch && i--;) batch = atomic_exchange(&kept[i], NULL);
    if (!batch && !(batch = allocate(size, direct->filled))) return NULL;
    *batch = (Batch){.size = size, .used = head, .count = count, .capacity = capacity};
    memset(batch->columns, 0, count * sizeof(Filling));
    return batch;
}

static void batch_destroy(Batch *batch) {
    for (size_t i = 0; batch && i < batch->count; i++) {
        free(batch->columns[i].valid);
        buffer_free(&batch->columns[i].text);
    }
    _Atomic(Batch *) *kept;
    for (size_t i = batch ? spares_of(batch->size, &kept) : 0; batch && i--;)
        batch = atomic_exchange(&kept[i], batch);
    free(batch);
}

/* NULL when out of memory. */
static uint8_t *validity_of(const Batch *batch, Filling *column) {
    if (!column->valid && (column->valid = malloc(batch->capacity)))
        memset(column->valid, 1, batch->capacity);
    return column->valid;
}

/* Room is given out as values come, so that columns without any touch no memory. */
static bool start_column(Batch *batch, Filling *column, size_t width) {
    column->cells = memset((char *)batch + batch->used, 0, (batch->rows + 1) * width);
    batch->used += (batch->capacity + ROW_STEP) * width;
    return !batch->rows || (validity_of(batch, column) && memset(column->valid, 0, batch->rows));
}

static Status extend_text(Batch *batch, Filling *column, size_t size, char **at, Error *err) {
    if (column->text.size + size > INT32_MAX)
        return error_set(err, ST_LIMIT, "more than 2 GB of one column in a batch");
    if (!(*at = buffer_extend(&column->text, size + TEXT_INLINE))) return error_nomem(err);
    column->text.size -= TEXT_INLINE;
    batch->text_size += size;
    return ST_OK;
}

static Status add_text(Batch *batch, Filling *column, const Vector *vector, size_t rows,
                       Error *err) {
    const Text *cells = vector->data;
    size_t total = 0;
    for (size_t i = 0; i < rows; i++)
        total += !vector->has_nulls || vector->valid[i] ? cells[i].size : 0;
    char *at;
    TRY(extend_text(batch, column, total, &at, err));
    int32_t *ends = (int32_t *)column->cells + batch->rows + 1;
    for (size_t i = 0; i < rows; i++) {
        if (!vector->has_nulls || vector->valid[i]) at = text_put(at, &cells[i]);
        ends[i] = (int32_t)(at - (char *)column->text.data);
    }
    return ST_OK;
}

static Status repeat_text(Batch *batch, Filling *column, const Text *text, size_t rows,
                          Error *err) {
    size_t start = column->text.size, size = text->size, total = rows * size;
    char *at;
    TRY(extend_text(batch, column, total, &at, err));
    text_put(at, text);
    for (size_t done = size; done < total; done *= 2)
        memcpy(at + done, at, MIN(done, total - done));
    int32_t *ends = (int32_t *)column->cells + batch->rows + 1;
    for (size_t i = 0; i < rows; i++) ends[i] = (int32_t)(start + (i + 1) * size);
    return ST_OK;
}

/* `vector` has room for text. */
static Status add_rows(Direct *direct, Batch *batch, size_t index, Vector *vector, size_t rows,
                       Error *err) {
    Filling *column = &batch->columns[index];
    Type type = direct->types[index];
    const Values *constant = direct->constant ? direct->constant(direct, index) : NULL;
    bool is_missing = constant && constant->valid && !*constant->valid,
         is_text = type_is_text(type);
    if (is_missing && !column->cells) return ST_OK;
    if (!column->cells && !start_column(batch, column, arrow_width(type))) return error_nomem(err);
    if (constant && is_text && !is_missing)
        return repeat_text(batch, column, constant->data, rows, err);
    void *text_room = vector->data;
    if (!is_text) vector->data = column->cells + batch->rows * type_size(type);
    vector->has_nulls = false;
    direct->write(direct, index, vector);
    vector->data = text_room;
    if (vector->has_nulls && memchr(vector->valid, 0, rows)) {
        if (!validity_of(batch, column)) return error_nomem(err);
        memcpy(column->valid + batch->rows, vector->valid, rows);
    }
    return is_text ? add_text(batch, column, vector, rows, err) : ST_OK;
}

static Status fill(Direct *direct, Batch *batch, Error *err) {
    Text texts[VECTOR_ROWS];
    Vector vector = {.data = texts};
    for (size_t rows = 1; rows && batch->rows < batch->capacity && batch->text_size < ARRAY_BYTES;
         batch->rows += rows) {
        TRY(direct->advance(direct, MIN(batch->capacity - batch->rows, VECTOR_ROWS), &rows, err));
        for (size_t i = 0; rows && i < batch->count; i++)
            TRY(add_rows(direct, batch, i, &vector, rows, err));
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

static void export_column(Filling *column, Type type, size_t rows) {
    size_t kept = !column->cells  ? 0
                  : column->valid ? (size_t)count_kept(column->valid, rows)
                                  : rows;
    column->array = (ArrowArray){.length = (int64_t)rows,
                                 .null_count = (int64_t)(rows - kept),
                                 .n_buffers = type_is_text(type) ? 3 : 2,
                                 .buffers = column->buffers,
                                 .release = release_column};
    if (column->valid) pack_validity(column->valid, rows, column->valid);
    if (column->cells && type == TYPE_BOOL)
        pack_validity((uint8_t *)column->cells, rows, (uint8_t *)column->cells);
    column->buffers[0] = column->cells ? column->valid : (void *)zeros;
    column->buffers[1] = column->cells ? column->cells : (void *)zeros;
    column->buffers[2] = column->cells ? column->text.data : (void *)zeros;
}

static ArrowArray batch_export(Batch *batch, const Type *types) {
    for (size_t i = 0; i < batch->count; i++) {
        export_column(&batch->columns[i], types[i], batch->rows);
        children_of(batch)[i] = &batch->columns[i].array;
    }
    return (ArrowArray){.length = (int64_t)batch->rows,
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
    direct->filled = !st && batch->rows == batch->capacity ? batch->used : 0;
    if (st || !batch->rows)
        batch_destroy(batch);
    else
        *out = batch_export(batch, direct->types);
    return st;
}

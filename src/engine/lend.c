#include "engine/lend.h"

#include <stdlib.h>
#include <string.h>

#include "array/type.h"

typedef struct {
    ArrowArray array;
    const void *buffers[3];
    void *text; /* offsets and bytes, which are not lent but gathered */
} LentColumn;

/* One allocation: this, the columns, then pointers to their arrays. */
typedef struct {
    duckdb_data_chunk chunk;
    const void *no_validity;
    idx_t count;
    LentColumn columns[];
} Loan;

static duckdb_type type_of(duckdb_vector vector) {
    duckdb_logical_type type = duckdb_vector_get_column_type(vector);
    duckdb_type id = duckdb_get_type_id(type);
    duckdb_destroy_logical_type(&type);
    return id;
}

static bool can_lend(duckdb_type id) {
    return (id >= DUCKDB_TYPE_TINYINT && id <= DUCKDB_TYPE_DATE) ||
           (id >= DUCKDB_TYPE_TIMESTAMP_S && id <= DUCKDB_TYPE_TIMESTAMP_NS) ||
           id == DUCKDB_TYPE_TIMESTAMP_TZ || id == DUCKDB_TYPE_VARCHAR;
}

static size_t text_bytes(const Text *cells, const uint64_t *validity, size_t rows) {
    size_t total = 0;
    for (size_t i = 0; i < rows; i++)
        total += !validity || validity[i / 64] >> i % 64 & 1 ? cells[i].size : 0;
    return total;
}

/* False if there is no memory, or more text than an array can hold. */
static bool gather_text(LentColumn *column) {
    const uint64_t *validity = column->array.null_count ? column->buffers[0] : NULL;
    const Text *cells = column->buffers[1];
    size_t rows = (size_t)column->array.length, total = text_bytes(cells, validity, rows);
    if (total > INT32_MAX) return false;
    int32_t *offsets = column->text = malloc((rows + 1) * sizeof *offsets + total + TEXT_INLINE);
    if (!offsets) return false;
    char *bytes = (char *)(offsets + rows + 1), *at = bytes;
    for (size_t i = 0; i < rows; i++) {
        offsets[i] = (int32_t)(at - bytes);
        if (!validity || validity[i / 64] >> i % 64 & 1) at = text_put(at, &cells[i]);
    }
    offsets[rows] = (int32_t)total;
    column->buffers[1] = offsets;
    column->buffers[2] = bytes;
    column->array.n_buffers = 3;
    return true;
}

static int64_t count_nulls(const uint64_t *validity, idx_t rows) {
    int64_t nulls = 0;
    for (idx_t row = 0; validity && row < rows; row += 64) {
        uint64_t wanted = rows - row < 64 ? (UINT64_C(1) << (rows - row)) - 1 : UINT64_MAX;
        nulls += __builtin_popcountll(~validity[row / 64] & wanted);
    }
    return nulls;
}

static void release_column(ArrowArray *array) {
    array->release = NULL;
}

static void free_loan(Loan *loan) {
    for (idx_t i = 0; i < loan->count; i++) free(loan->columns[i].text);
    free(loan);
}

static void release_loan(ArrowArray *array) {
    Loan *loan = array->private_data;
    duckdb_destroy_data_chunk(&loan->chunk);
    free_loan(loan);
    array->release = NULL;
}

bool chunk_lend(duckdb_data_chunk chunk, ArrowArray *out) {
    idx_t rows = duckdb_data_chunk_get_size(chunk),
          count = duckdb_data_chunk_get_column_count(chunk);
    /* A vector takes its full room however few rows it has, so a copy of a few is smaller. */
    if (rows < duckdb_vector_size() / 2) return false;
    for (idx_t i = 0; i < count; i++)
        if (!can_lend(type_of(duckdb_data_chunk_get_vector(chunk, i)))) return false;
    Loan *loan = malloc(sizeof *loan + count * (sizeof(LentColumn) + sizeof(ArrowArray *)));
    if (!loan) return false;
    *loan = (Loan){.chunk = chunk};
    ArrowArray **children = (ArrowArray **)(loan->columns + count);
    for (idx_t i = 0; i < count; i++) {
        duckdb_vector vector = duckdb_data_chunk_get_vector(chunk, i);
        const uint64_t *validity = duckdb_vector_get_validity(vector);
        LentColumn *column = &loan->columns[i];
        *column = (LentColumn){{.length = (int64_t)rows,
                                .null_count = count_nulls(validity, rows),
                                .n_buffers = 2,
                                .buffers = column->buffers,
                                .release = release_column},
                               .buffers = {validity, duckdb_vector_get_data(vector)}};
        children[loan->count++] = &column->array;
        if (type_of(vector) != DUCKDB_TYPE_VARCHAR || gather_text(column)) continue;
        free_loan(loan);
        return false;
    }
    *out = (ArrowArray){.length = (int64_t)rows,
                        .n_buffers = 1,
                        .buffers = &loan->no_validity,
                        .n_children = (int64_t)count,
                        .children = children,
                        .release = release_loan,
                        .private_data = loan};
    return true;
}

static size_t vector_bytes(duckdb_vector vector, idx_t rows) {
    duckdb_logical_type type = duckdb_vector_get_column_type(vector);
    duckdb_type id = duckdb_get_type_id(type);
    size_t bytes = rows * sizeof(double);
    if (id == DUCKDB_TYPE_VARCHAR || id == DUCKDB_TYPE_BLOB || id == DUCKDB_TYPE_BIT)
        bytes +=
            text_bytes(duckdb_vector_get_data(vector), duckdb_vector_get_validity(vector), rows);
    if (id == DUCKDB_TYPE_LIST || id == DUCKDB_TYPE_MAP)
        bytes +=
            vector_bytes(duckdb_list_vector_get_child(vector), duckdb_list_vector_get_size(vector));
    if (id == DUCKDB_TYPE_ARRAY)
        bytes += vector_bytes(duckdb_array_vector_get_child(vector),
                              rows * duckdb_array_type_array_size(type));
    for (idx_t i = 0; i < duckdb_struct_type_child_count(type); i++)
        bytes += vector_bytes(duckdb_struct_vector_get_child(vector, i), rows);
    duckdb_destroy_logical_type(&type);
    return bytes;
}

size_t chunk_bytes(duckdb_data_chunk chunk) {
    size_t bytes = 0;
    for (idx_t i = 0; i < duckdb_data_chunk_get_column_count(chunk); i++)
        bytes +=
            vector_bytes(duckdb_data_chunk_get_vector(chunk, i), duckdb_data_chunk_get_size(chunk));
    return bytes;
}

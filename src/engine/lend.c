#include "engine/lend.h"

#include <stdlib.h>

typedef struct {
    ArrowArray array;
    const void *buffers[2];
} LentColumn;

/* One allocation: this, the columns, then pointers to their arrays. */
typedef struct {
    duckdb_data_chunk chunk;
    const void *no_validity;
    LentColumn columns[];
} Loan;

static bool is_laid_out_alike(duckdb_vector vector) {
    duckdb_logical_type type = duckdb_vector_get_column_type(vector);
    duckdb_type id = duckdb_get_type_id(type);
    duckdb_destroy_logical_type(&type);
    return (id >= DUCKDB_TYPE_TINYINT && id <= DUCKDB_TYPE_DATE) || id == DUCKDB_TYPE_TIMESTAMP_NS;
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

static void release_loan(ArrowArray *array) {
    Loan *loan = array->private_data;
    duckdb_destroy_data_chunk(&loan->chunk);
    free(loan);
    array->release = NULL;
}

bool chunk_lend(duckdb_data_chunk chunk, ArrowArray *out) {
    idx_t rows = duckdb_data_chunk_get_size(chunk),
          count = duckdb_data_chunk_get_column_count(chunk);
    /* A vector takes its full room however few rows it has, so a copy of a few is smaller. */
    if (rows < duckdb_vector_size() / 2) return false;
    for (idx_t i = 0; i < count; i++)
        if (!is_laid_out_alike(duckdb_data_chunk_get_vector(chunk, i))) return false;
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
                               {validity, duckdb_vector_get_data(vector)}};
        children[i] = &column->array;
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

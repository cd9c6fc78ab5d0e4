/* scalar.h: scalar functions written in C. The engine hands them flat vectors. */
#pragma once

#include "engine/extension.h"

enum { MAX_SCALAR_ARGUMENTS = 4 };

typedef struct ScalarFunction ScalarFunction;

/* One call, over a vector of rows. */
typedef struct {
    const ScalarFunction *function;
    void *state; /* as it was registered */
    size_t count;
    const void *in[MAX_SCALAR_ARGUMENTS];
    void *out;
    uint64_t *valid; /* of the output, where a NULL in any argument has already given NULL */
    duckdb_data_chunk input;
    duckdb_vector output;
} Rows;

struct ScalarFunction {
    const char *name; /* an existing name gains this signature, or has it replaced */
    duckdb_type result, parameters[MAX_SCALAR_ARGUMENTS + 1];
    Status (*run)(Rows *rows, Error *err);
    union {
        int variant;
        double (*math)(double);
    };
};

/* Stands for the engine's GEOMETRY, as a result. */
#define SCALAR_GEOMETRY DUCKDB_TYPE_UNION

/* Borrows the functions for good. The engine passes `state` to `release` when it closes. */
Status scalars_add(duckdb_connection connection, const ScalarFunction *functions, size_t count,
                   void *state, void (*release)(void *), Error *err);

static inline bool row_is_valid(const Rows *rows, size_t row) {
    return rows->valid[row / 64] >> row % 64 & 1;
}

static inline void row_set_null(Rows *rows, size_t row) {
    rows->valid[row / 64] &= ~(UINT64_C(1) << row % 64);
}

#define FOR_VALID_ROWS(row, rows)                    \
    for (size_t row = 0; row < (rows)->count; row++) \
        if (row_is_valid(rows, row))

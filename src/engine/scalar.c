#include "engine/scalar.h"

#include <stdlib.h>

typedef struct {
    const ScalarFunction *function;
    void *state;
    void (*release)(void *); /* set in one registration only */
} Registration;

static void run_rows(duckdb_function_info info, duckdb_data_chunk input, duckdb_vector output) {
    const Registration *registration = duckdb_scalar_function_get_extra_info(info);
    duckdb_vector_ensure_validity_writable(output);
    Rows rows = {.function = registration->function,
                 .state = registration->state,
                 .count = duckdb_data_chunk_get_size(input),
                 .out = duckdb_vector_get_data(output),
                 .valid = duckdb_vector_get_validity(output),
                 .input = input,
                 .output = output};
    size_t words = (rows.count + 63) / 64;
    memset(rows.valid, 0xFF, words * sizeof *rows.valid);
    for (size_t i = 0; i < duckdb_data_chunk_get_column_count(input); i++) {
        duckdb_vector argument = duckdb_data_chunk_get_vector(input, i);
        const uint64_t *valid = duckdb_vector_get_validity(argument);
        rows.in[i] = duckdb_vector_get_data(argument);
        for (size_t w = 0; valid && w < words; w++) rows.valid[w] &= valid[w];
    }
    Error err;
    if (!rows.function->run(&rows, &err)) return;
    error_prefix(&err, "%s", rows.function->name);
    duckdb_scalar_function_set_error(info, err.text);
}

static void unregister(void *context) {
    Registration *registration = context;
    if (registration->release) registration->release(registration->state);
    free(registration);
}

/* The C API can name GEOMETRY only as the type of a result. */
static duckdb_logical_type logical_type(duckdb_connection connection, duckdb_type type) {
    if (type == DUCKDB_TYPE_DECIMAL) return duckdb_create_decimal_type(18, 3);
    if (type != SCALAR_GEOMETRY) return duckdb_create_logical_type(type);
    duckdb_result result;
    duckdb_query(connection, "SELECT NULL::GEOMETRY", &result);
    duckdb_logical_type geometry = duckdb_column_logical_type(&result, 0);
    duckdb_destroy_result(&result);
    return geometry;
}

static bool add(duckdb_connection connection, Registration *registration) {
    const ScalarFunction *from = registration->function;
    duckdb_scalar_function function = duckdb_create_scalar_function();
    duckdb_scalar_function_set_extra_info(function, registration, unregister);
    duckdb_scalar_function_set_name(function, from->name);
    duckdb_scalar_function_set_function(function, run_rows);
    duckdb_scalar_function_set_special_handling(function);
    duckdb_logical_type type = logical_type(connection, from->result);
    duckdb_scalar_function_set_return_type(function, type);
    duckdb_destroy_logical_type(&type);
    for (const duckdb_type *parameter = from->parameters; *parameter; parameter++) {
        type = logical_type(connection, *parameter);
        duckdb_scalar_function_add_parameter(function, type);
        duckdb_destroy_logical_type(&type);
    }
    bool added = duckdb_register_scalar_function(connection, function) == DuckDBSuccess;
    duckdb_destroy_scalar_function(&function);
    return added;
}

Status scalars_add(duckdb_connection connection, const ScalarFunction *functions, size_t count,
                   void *state, void (*release)(void *), Error *err) {
    for (size_t i = 0; i < count; i++) {
        Registration *registration = malloc(sizeof *registration);
        if (!registration) return error_nomem(err);
        *registration = (Registration){&functions[i], state, i ? NULL : release};
        if (!add(connection, registration))
            return error_set(err, ST_INVALID, "cannot add the function %s", functions[i].name);
    }
    return ST_OK;
}

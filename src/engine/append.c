/* The engine draws the rows from a table function. Its appender would copy them once more, and spin
 * while another thread stores them. */
#include "engine/append.h"

#include "engine/internal.h"

#define SOURCE_FUNCTION "pharos_slices"

static const duckdb_type engine_types[FIELD_TYPES] = {
    [FIELD_BOOLEAN] = DUCKDB_TYPE_BOOLEAN, [FIELD_INTEGER] = DUCKDB_TYPE_BIGINT,
    [FIELD_DOUBLE] = DUCKDB_TYPE_DOUBLE,   [FIELD_TIME] = DUCKDB_TYPE_TIMESTAMP,
    [FIELD_JSON] = DUCKDB_TYPE_VARCHAR,    [FIELD_TEXT] = DUCKDB_TYPE_VARCHAR};

/* The vector borrows long text, which the engine copies before it asks for more. */
static void lend_text(Span text, duckdb_string_t *out) {
    *out = (duckdb_string_t){.value.inlined.length = (uint32_t)text.size};
    if (text.size <= sizeof out->value.inlined.inlined) {
        memcpy(out->value.inlined.inlined, text.at, text.size);
        return;
    }
    memcpy(out->value.pointer.prefix, text.at, sizeof out->value.pointer.prefix);
    out->value.pointer.ptr = (char *)text.at;
}

static void fill_vector(duckdb_vector vector, const SliceColumn *column, size_t rows) {
    void *data = duckdb_vector_get_data(vector);
    if (column->type >= FIELD_JSON)
        for (size_t r = 0; r < rows; r++)
            lend_text(column->is_present[r] ? column->texts[r] : (Span){"", 0},
                      (duckdb_string_t *)data + r);
    else if (column->type == FIELD_BOOLEAN)
        for (size_t r = 0; r < rows; r++) ((bool *)data)[r] = column->integers[r];
    else
        memcpy(data, column->integers, rows * sizeof(int64_t));
    if (!memchr(column->is_present, false, rows)) return;
    duckdb_vector_ensure_validity_writable(vector);
    uint64_t *validity = duckdb_vector_get_validity(vector);
    for (size_t r = 0; r < rows; r++)
        validity[r / 64] &= ~((uint64_t)!column->is_present[r] << r % 64);
}

static void bind_source(duckdb_bind_info info) {
    Session *session = bind_session(info);
    if (!session || !session->slices) {
        duckdb_bind_set_error(info, "this function is internal");
        return;
    }
    const Slice *layout = &session->slices->slice;
    for (size_t i = 0; i < layout->column_count; i++) {
        duckdb_logical_type type =
            duckdb_create_logical_type(engine_types[layout->columns[i].type]);
        duckdb_bind_add_result_column(info, layout->columns[i].name, type);
        duckdb_destroy_logical_type(&type);
    }
    duckdb_bind_set_bind_data(info, session, NULL);
}

static void init_source(duckdb_init_info info) {
    duckdb_init_set_max_threads(info, 1);
}

static void produce_slice(duckdb_function_info info, duckdb_data_chunk output) {
    Session *session = duckdb_function_get_bind_data(info);
    const Slice *slice = &session->slices->slice;
    Error err;
    Status st = session->slices->next(session->slices, &err);
    if (st) {
        duckdb_function_set_error(info, session_raise(session, st, &err));
        return;
    }
    for (size_t i = 0; i < slice->column_count; i++)
        fill_vector(duckdb_data_chunk_get_vector(output, i), &slice->columns[i], slice->rows);
    duckdb_data_chunk_set_size(output, slice->rows);
}

static Status install(Engine *engine, duckdb_connection connection, Error *err) {
    TableFunction function = {SOURCE_FUNCTION, .bind = bind_source, .init = init_source,
                              .produce = produce_slice};
    return engine_add_table_function(engine, connection, &function, err);
}

const Extension extension_append = {(const char *const[]){SOURCE_FUNCTION, NULL}, install};

Status session_append(Session *session, const char *table, SliceSource *source, Error *err) {
    Buffer sql = {0};
    buffer_printf(&sql, "INSERT INTO %s BY NAME FROM " SOURCE_FUNCTION "()", table);
    session->slices = source;
    Status st = sql.failed ? error_nomem(err) : session_perform(session, buffer_text(&sql), err);
    session->slices = NULL;
    buffer_free(&sql);
    return st;
}

#include "engine/append.h"

#include <stdlib.h>

#include "engine/internal.h"

struct Appender {
    duckdb_appender rows;
    duckdb_data_chunk chunk;
};

static const duckdb_type engine_types[FIELD_TYPES] = {
    [FIELD_BOOLEAN] = DUCKDB_TYPE_BOOLEAN, [FIELD_INTEGER] = DUCKDB_TYPE_BIGINT,
    [FIELD_DOUBLE] = DUCKDB_TYPE_DOUBLE,   [FIELD_TIME] = DUCKDB_TYPE_TIMESTAMP,
    [FIELD_JSON] = DUCKDB_TYPE_VARCHAR,    [FIELD_TEXT] = DUCKDB_TYPE_VARCHAR};

static Status failure(const Appender *appender, Error *err) {
    const char *message = duckdb_appender_error(appender->rows);
    return error_set(err, ST_INVALID, "%s", message ? message : "the rows were refused");
}

Status appender_open(Session *session, const char *table, const Slice *layout, Appender **out,
                     Error *err) {
    size_t count = layout->column_count;
    Appender *appender = *out = calloc(1, sizeof *appender);
    duckdb_logical_type *types = calloc(count, sizeof(duckdb_logical_type));
    Buffer sql = {.failed = !appender || !types};
    buffer_printf(&sql, "INSERT INTO %s", table);
    for (size_t i = 0; types && i < count; i++) {
        types[i] = duckdb_create_logical_type(engine_types[layout->columns[i].type]);
        buffer_puts(&sql, i ? ", " : " (");
        buffer_quote(&sql, '"', layout->columns[i].name);
    }
    buffer_puts(&sql, ") FROM appended_data");
    Status st = appender ? buffer_status(&sql, err) : error_nomem(err);
    if (!st && duckdb_appender_create_query(session->connection, buffer_text(&sql), count, types,
                                            NULL, NULL, &appender->rows))
        st = failure(appender, err);
    if (!st && !(appender->chunk = duckdb_create_data_chunk(types, count))) st = error_nomem(err);
    for (size_t i = 0; types && i < count; i++) duckdb_destroy_logical_type(&types[i]);
    free(types);
    buffer_free(&sql);
    return st;
}

/* The vector borrows long text, which the appender copies. */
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

Status appender_add(Appender *appender, const Slice *slice, Error *err) {
    duckdb_data_chunk_reset(appender->chunk);
    for (size_t i = 0; i < slice->column_count; i++)
        fill_vector(duckdb_data_chunk_get_vector(appender->chunk, i), &slice->columns[i],
                    slice->rows);
    duckdb_data_chunk_set_size(appender->chunk, slice->rows);
    return duckdb_append_data_chunk(appender->rows, appender->chunk) ? failure(appender, err)
                                                                     : ST_OK;
}

Status appender_close(Appender *appender, Status outcome, Error *err) {
    if (!appender) return outcome;
    if (!outcome && duckdb_appender_flush(appender->rows)) outcome = failure(appender, err);
    duckdb_appender_destroy(&appender->rows);
    duckdb_destroy_data_chunk(&appender->chunk);
    free(appender);
    return outcome;
}

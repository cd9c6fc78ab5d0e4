#include <stdlib.h>

#include "engine/internal.h"
#include "engine/lend.h"

struct Result {
    Session *session;
    duckdb_prepared_statement statement;
    duckdb_result rows;
    duckdb_arrow_options arrow;
    ArrowSchema schema;
    bool is_streaming;
};

static Status take_error(duckdb_error_data error, Error *err) {
    Status st = error && duckdb_error_data_has_error(error)
                    ? error_set(err, ST_UNSUPPORTED, "%s", duckdb_error_data_message(error))
                    : ST_OK;
    duckdb_destroy_error_data(&error);
    return st;
}

static Status describe(Result *result, Error *err) {
    Arena arena = {0};
    idx_t count = duckdb_column_count(&result->rows), filled = 0;
    duckdb_logical_type *types = ARENA_NEW(&arena, duckdb_logical_type, count);
    const char **names = ARENA_NEW(&arena, const char *, count);
    for (; types && names && filled < count; filled++) {
        names[filled] = duckdb_column_name(&result->rows, filled);
        types[filled] = duckdb_column_logical_type(&result->rows, filled);
    }
    duckdb_connection_get_arrow_options(result->session->connection, &result->arrow);
    Status st = filled < count ? error_nomem(err)
                               : take_error(duckdb_to_arrow_schema(result->arrow, types, names,
                                                                   count, &result->schema),
                                            err);
    while (filled) duckdb_destroy_logical_type(&types[--filled]);
    arena_free(&arena);
    return st;
}

Status result_open(Session *session, duckdb_prepared_statement statement, Result **out,
                   Error *err) {
    Result *result = calloc(1, sizeof *result);
    if (!result) {
        duckdb_destroy_prepare(&statement);
        return error_nomem(err);
    }
    *result = (Result){.session = session, .statement = statement};
    bool streams = duckdb_prepared_statement_type(statement) == DUCKDB_STATEMENT_TYPE_SELECT;
    Status st = session_run(session, statement, streams, &result->rows, err);
    result->is_streaming = streams;
    if (!st) st = describe(result, err);
    if (st) result_close(result);
    *out = st ? NULL : result;
    return st;
}

const ArrowSchema *result_schema(const Result *result) {
    return &result->schema;
}

Status result_next_chunk(Result *result, duckdb_data_chunk *out, Error *err) {
    *out = NULL;
    TRY(access_check_cancelled(result->session->access, err));
    if ((*out = duckdb_fetch_chunk(result->rows))) return ST_OK;
    result->is_streaming = false;
    const char *message = duckdb_result_error(&result->rows);
    if (message) return session_failure(result->session, message, err);
    return access_check_cancelled(result->session->access, err);
}

Status result_next(Result *result, ArrowArray *out, Error *err) {
    duckdb_data_chunk chunk;
    *out = (ArrowArray){0};
    TRY(result_next_chunk(result, &chunk, err));
    if (!chunk || chunk_lend(chunk, out)) return ST_OK;
    Status st = take_error(duckdb_data_chunk_to_arrow(result->arrow, chunk, out), err);
    duckdb_destroy_data_chunk(&chunk);
    return st;
}

void result_close(Result *result) {
    if (!result) return;
    if (result->schema.release) result->schema.release(&result->schema);
    duckdb_destroy_arrow_options(&result->arrow);
    duckdb_destroy_result(&result->rows);
    duckdb_destroy_prepare(&result->statement);
    Error ignored; /* only a read or a failed write can still be open */
    /* The engine keeps a half-read query, and its scans, until the connection's next statement. */
    if (result->is_streaming && !result->session->has_own_transaction)
        (void)connection_run(result->session->connection, "SELECT 1", &ignored);
    (void)session_end(result->session, &ignored);
    free(result);
}

#include <stdlib.h>

#include "engine/budget.h"
#include "engine/direct.h"
#include "engine/foreign_call.h"
#include "engine/lend.h"
#include "engine/tabular.h"

struct Result {
    Session *session;
    duckdb_prepared_statement statement;
    duckdb_result rows;
    duckdb_arrow_options arrow;
    ArrowSchema schema;
    ArrowSchema parameters; /* only of a statement that is described and not run */
    Direct *direct;         /* in place of `rows` */
    int64_t reserved;       /* of the budget, for the copies that writers make of its rows */
    bool is_streaming;
};

static Status take_error(duckdb_error_data error, Error *err) {
    Status st = error && duckdb_error_data_has_error(error)
                    ? error_set(err, ST_UNSUPPORTED, "%s", duckdb_error_data_message(error))
                    : ST_OK;
    duckdb_destroy_error_data(&error);
    return st;
}

/* Gives a column's name, and its type for the caller to destroy. */
typedef const char *ColumnOf(Result *result, idx_t index, Arena *arena, duckdb_logical_type *type);

static const char *column_of_rows(Result *result, idx_t index, Arena *arena,
                                  duckdb_logical_type *type) {
    (void)arena;
    *type = duckdb_column_logical_type(&result->rows, index);
    return duckdb_column_name(&result->rows, index);
}

static duckdb_logical_type known_or_text(duckdb_logical_type type) {
    duckdb_type id = type ? duckdb_get_type_id(type) : DUCKDB_TYPE_INVALID;
    if (id != DUCKDB_TYPE_INVALID && id != DUCKDB_TYPE_ANY) return type;
    duckdb_destroy_logical_type(&type);
    return duckdb_create_logical_type(DUCKDB_TYPE_VARCHAR);
}

static const char *column_of_statement(Result *result, idx_t index, Arena *arena,
                                       duckdb_logical_type *type) {
    const Direct *direct = result->direct;
    const char **names = direct ? direct->names : NULL;
    char *name =
        names ? NULL : (char *)duckdb_prepared_statement_column_name(result->statement, index);
    const char *copy = names ? names[index] : arena_strdup(arena, name ? name : "");
    duckdb_free(name);
    /* The engine copies all of a statement's types to give one. */
    *type = direct ? duckdb_create_logical_type(direct->shown ? direct->shown[index]
                                                              : engine_type(direct->types[index]))
                   : known_or_text(
                         duckdb_prepared_statement_column_logical_type(result->statement, index));
    return copy;
}

static const char *column_of_parameters(Result *result, idx_t index, Arena *arena,
                                        duckdb_logical_type *type) {
    *type = known_or_text(duckdb_param_logical_type(result->statement, index + 1));
    return arena_printf(arena, "$%zu", (size_t)index + 1);
}

static Status describe(Result *result, ColumnOf *column_of, idx_t count, ArrowSchema *out,
                       Error *err) {
    Arena arena = {0};
    duckdb_logical_type *types = ARENA_NEW(&arena, duckdb_logical_type, count);
    const char **names = ARENA_NEW(&arena, const char *, count);
    bool is_whole = types && names;
    for (idx_t i = 0; is_whole && i < count; i++)
        is_whole = (names[i] = column_of(result, i, &arena, &types[i]));
    if (!result->arrow)
        duckdb_connection_get_arrow_options(result->session->connection, &result->arrow);
    Status st =
        is_whole ? take_error(duckdb_to_arrow_schema(result->arrow, types, names, count, out), err)
                 : error_nomem(err);
    for (idx_t i = 0; types && i < count; i++) duckdb_destroy_logical_type(&types[i]);
    arena_free(&arena);
    return st;
}

static Status run(Result *result, Error *err) {
    result->is_streaming =
        duckdb_prepared_statement_type(result->statement) == DUCKDB_STATEMENT_TYPE_SELECT;
    TRY(session_run(result->session, result->statement, result->is_streaming, &result->rows, err));
    return describe(result, column_of_rows, duckdb_column_count(&result->rows), &result->schema,
                    err);
}

static Status describe_columns(Result *result, Error *err) {
    idx_t count = result->direct ? result->direct->count
                                 : duckdb_prepared_statement_column_count(result->statement);
    return describe(result, column_of_statement, count, &result->schema, err);
}

static Status only_describe(Result *result, Error *err) {
    TRY(describe_columns(result, err));
    return describe(result, column_of_parameters, duckdb_nparams(result->statement),
                    &result->parameters, err);
}

static Status create(Session *session, duckdb_prepared_statement statement, Direct *direct,
                     Status (*start)(Result *, Error *), Result **out, Error *err) {
    Result *result = calloc(1, sizeof *result);
    if (!result) {
        duckdb_destroy_prepare(&statement);
        return error_nomem(err);
    }
    *result = (Result){.session = session, .statement = statement, .direct = direct};
    Status st = start(result, err);
    if (st) result_close(result);
    *out = st ? NULL : result;
    return st;
}

Status result_open(Session *session, duckdb_prepared_statement statement, Result **out,
                   Error *err) {
    return create(session, statement, NULL, run, out, err);
}

Status result_direct(Session *session, duckdb_prepared_statement statement, Direct *direct,
                     Result **out, Error *err) {
    return create(session, statement, direct, describe_columns, out, err);
}

Status result_describe(Session *session, duckdb_prepared_statement statement, Direct *direct,
                       Result **out, Error *err) {
    return create(session, statement, direct, only_describe, out, err);
}

const ArrowSchema *result_parameters(const Result *result) {
    return &result->parameters;
}

const ArrowSchema *result_schema(const Result *result) {
    return &result->schema;
}

/* A failure on one of the engine's threads interrupts the others, and now and then that is all that
 * the reader of a stream is told. Only running the query again shows the cause. */
static Status explain_failure(Result *result, Error *err) {
    Session *session = result->session;
    Status st = session_failure(session, duckdb_result_error(&result->rows), err);
    for (int tries = 0; tries < 3 && st == ST_INVALID && strstr(err->text, "INTERRUPT Error");
         tries++) {
        duckdb_result again = {0};
        Error cause;
        (void)session_end(session, &cause);
        Status repeated = session_run(session, result->statement, true, &again, &cause);
        for (duckdb_data_chunk chunk; !repeated && (chunk = duckdb_fetch_chunk(again));)
            duckdb_destroy_data_chunk(&chunk);
        if (!repeated && duckdb_result_error(&again))
            repeated = session_failure(session, duckdb_result_error(&again), &cause);
        duckdb_destroy_result(&again);
        if (!repeated) break;
        st = repeated;
        *err = cause;
    }
    return st;
}

static Status next_chunk(Result *result, duckdb_data_chunk *out, Error *err) {
    *out = NULL;
    foreign_await(result->session);
    if ((*out = duckdb_fetch_chunk(result->rows))) return ST_OK;
    if (result->is_streaming) TRY(tabular_check_unchanged(result->session, err));
    result->is_streaming = false;
    if (duckdb_result_error(&result->rows)) return explain_failure(result, err);
    return access_check_cancelled(result->session->access, err);
}

/* A chunk has 2,048 rows however large they are, and is copied to Arrow, encoded and compressed. */
static Status reserve_copies(Result *result, size_t bytes, Error *err) {
    enum { COPIES = 3 };
    int64_t more = COPIES * (int64_t)bytes - result->reserved;
    if (more <= 0) return ST_OK;
    if (!budget_allows((size_t)more)) return error_budget(err);
    budget_count(more);
    result->reserved += more;
    return ST_OK;
}

/* The engine's conversion writes to its buffers, which grow by doubling, without checking that it
 * got them. */
static Status check_room_to_convert(size_t bytes, Error *err) {
    void *volatile room = malloc(2 * bytes + 1);
    bool has_room = room;
    free(room);
    return has_room ? ST_OK : error_nomem(err);
}

Status result_next(Result *result, ArrowArray *out, Error *err) {
    duckdb_data_chunk chunk;
    *out = (ArrowArray){0};
    TRY(access_check_cancelled(result->session->access, err));
    if (result->parameters.release) return ST_OK;
    if (result->direct) return direct_next(result->direct, out, err);
    TRY(next_chunk(result, &chunk, err));
    if (!chunk) return ST_OK;
    enum { NOTABLE_USE = 64 << 20 }; /* below it, no chunk is worth measuring for the budget */
    size_t bytes = budget_used() < NOTABLE_USE ? 0 : chunk_bytes(chunk);
    Status st = reserve_copies(result, bytes, err);
    if (!st && chunk_lend(chunk, out)) return ST_OK;
    if (!st) st = check_room_to_convert(bytes ? bytes : chunk_bytes(chunk), err);
    if (!st) st = take_error(duckdb_data_chunk_to_arrow(result->arrow, chunk, out), err);
    duckdb_destroy_data_chunk(&chunk);
    if (st && strstr(err->text, "arrow_large_buffer_size"))
        return error_set(err, ST_LIMIT, "more than 2 GB of one column in a batch");
    return st;
}

void result_close(Result *result) {
    if (!result) return;
    if (result->schema.release) result->schema.release(&result->schema);
    if (result->parameters.release) result->parameters.release(&result->parameters);
    duckdb_destroy_arrow_options(&result->arrow);
    duckdb_destroy_result(&result->rows);
    duckdb_destroy_prepare(&result->statement);
    Error ignored; /* only a read or a failed write can still be open */
    /* The engine keeps a half-read query, and its scans, until the connection's next statement. */
    if (result->is_streaming && !result->session->has_own_transaction)
        (void)connection_run(result->session->connection, "SELECT 1", &ignored);
    (void)session_end(result->session, &ignored);
    if (result->reserved) budget_count(-result->reserved);
    free(result);
}

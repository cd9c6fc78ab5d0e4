/* The table function behind every table in another system. */
#include <ctype.h>
#include <stdlib.h>

#include "engine/arrow_vectors.h"
#include "engine/foreign_call.h"
#include "engine/tabular_scan.h"
#include "engine/twins.h"

/* Taken for a table of unknown size. Joins then build on files of a known, smaller one. */
enum { GUESSED_ROWS = 100000 };

typedef struct {
    ForeignCall *call;
    size_t *columns, count;   /* that are selected */
    size_t *places, *outputs; /* for each projected column: in a batch, and in the engine's chunk */
    size_t projected;
    void *stream;
    ForeignBatch batch;
    size_t next_row;
    bool has_ended;
    Arena arena, scratch;
} Reading;

void engine_set_foreign(Engine *engine, ForeignLookup *lookup) {
    engine->foreign = lookup;
}

ForeignCall *foreign_find(const Session *session, const char *argument) {
    ForeignCall *call = session->foreign_calls;
    while (call && strcmp(call->argument, argument) != 0) call = call->next;
    return call;
}

void foreign_await(const Session *session) {
    for (ForeignCall *call = session->foreign_calls; call; call = call->next) {
        pthread_rwlock_wrlock(&call->awaiting);
        pthread_rwlock_unlock(&call->awaiting);
    }
}

static void close_call(void *state) {
    ForeignCall *call = state;
    call->session->foreign_calls = call->next;
    call->table->driver->close(call->table);
    buffer_free(&call->sent);
    pthread_rwlock_destroy(&call->awaiting);
}

static Status mark_twin(ForeignCall *call, size_t column, Error *err) {
    const char *name = call->table->columns[column].field.schema.name;
    if (call->names[column] != name) return ST_OK;
    if (!(call->names[column] = twin_name(name, &call->session->statement_arena)))
        return error_nomem(err);
    return twins_offer(call->session, name, err);
}

static Status name_column(ForeignCall *call, size_t column, Map *folded, Error *err) {
    const char **name = &call->names[column];
    char *key = arena_strdup(&call->session->statement_arena,
                             *name = call->table->columns[column].field.schema.name);
    for (char *at = key; at && *at; at++) *at = (char)tolower((unsigned char)*at);
    MapSlot *slot = key ? map_put(folded, NULL, key, strlen(key)) : NULL;
    if (!slot) return error_nomem(err);
    const char **earlier = slot->value;
    slot->value = name;
    if (earlier) TRY(mark_twin(call, (size_t)(earlier - call->names), err));
    return earlier ? mark_twin(call, column, err) : ST_OK;
}

static Status name_columns(ForeignCall *call, Error *err) {
    Map folded = {0};
    call->names =
        ARENA_NEW(&call->session->statement_arena, const char *, call->table->column_count);
    Status st = call->names ? ST_OK : error_nomem(err);
    for (size_t i = 0; !st && i < call->table->column_count; i++)
        st = name_column(call, i, &folded, err);
    map_free(&folded);
    return st;
}

static Status open_call(Session *session, duckdb_bind_info info, ForeignCall **out, Error *err) {
    Engine *engine = session->engine;
    Arena *arena = &session->statement_arena;
    const char **arguments;
    size_t count;
    TRY(value_strings(bind_argument(info, 0), arena, &arguments, &count, err));
    if (count != 1 || !engine->foreign) return error_set(err, ST_INVALID, "no such remote table");
    if ((*out = foreign_find(session, *arguments))) return ST_OK;
    ForeignCall *call = *out = ARENA_NEW(arena, ForeignCall, 1);
    if (!call) return error_nomem(err);
    *call = (ForeignCall){session->foreign_calls, session, .argument = *arguments,
                          .awaiting = PTHREAD_RWLOCK_INITIALIZER};
    TRY(engine->foreign(*arguments, session->access, &call->table, err));
    session->foreign_calls = call;
    return session_defer(session, close_call, call) ? name_columns(call, err) : error_nomem(err);
}

static Status bind_call(Session *session, duckdb_bind_info info, Error *err) {
    ForeignCall *call;
    TRY(open_call(session, info, &call, err));
    const ForeignTable *table = call->table;
    if (!table->column_count) return error_set(err, ST_INVALID, "%s has no columns", table->label);
    for (size_t i = 0; i < table->column_count; i++) {
        const IpcField *field = &table->columns[i].field;
        duckdb_logical_type type = arrow_logical_type(field);
        if (!type) return error_nomem(err);
        duckdb_bind_add_result_column(info, call->names[i], type);
        duckdb_destroy_logical_type(&type);
    }
    duckdb_bind_set_cardinality(info, table->rows ? table->rows : GUESSED_ROWS, false);
    duckdb_bind_set_bind_data(info, call, NULL);
    return ST_OK;
}

static void bind(duckdb_bind_info info) {
    Session *session = bind_session(info);
    Error err = {"remote tables cannot be read here"};
    Status st = session ? bind_call(session, info, &err) : ST_INVALID;
    if (st) duckdb_bind_set_error(info, session ? session_raise(session, st, &err) : err.text);
}

static void close_reading(void *state) {
    Reading *reading = state;
    if (reading->stream) reading->call->table->driver->stop(reading->stream);
    arena_free(&reading->arena);
    arena_free(&reading->scratch);
    free(reading);
}

static Status project(Reading *reading, duckdb_init_info info, Error *err) {
    const ForeignTable *table = reading->call->table;
    size_t outputs = duckdb_init_get_column_count(info);
    reading->columns = ARENA_NEW(&reading->arena, size_t, MAX(outputs, table->column_count));
    reading->places = ARENA_NEW(&reading->arena, size_t, outputs);
    reading->outputs = ARENA_NEW(&reading->arena, size_t, outputs);
    if (!reading->columns || !reading->places || !reading->outputs) return error_nomem(err);
    for (; table->is_statement && reading->count < table->column_count; reading->count++)
        reading->columns[reading->count] = reading->count;
    for (size_t i = 0; i < outputs; i++) {
        idx_t column = duckdb_init_get_column_index(info, i);
        if (column >= table->column_count) continue; /* the engine only counts rows */
        reading->places[reading->projected] = table->is_statement ? column : reading->count;
        reading->outputs[reading->projected++] = i;
        if (!table->is_statement) reading->columns[reading->count++] = column;
    }
    return ST_OK;
}

static void init(duckdb_init_info info) {
    ForeignCall *call = duckdb_init_get_bind_data(info);
    Reading *reading = calloc(1, sizeof *reading);
    Error err;
    if (reading) {
        reading->call = call;
        duckdb_init_set_init_data(info, reading, close_reading);
    }
    Status st = reading ? project(reading, info, &err) : error_nomem(&err);
    if (st) duckdb_init_set_error(info, session_raise(call->session, st, &err));
    duckdb_init_set_max_threads(info, 1);
}

static void write_select(const Reading *reading, Buffer *sql) {
    const ForeignTable *table = reading->call->table;
    if (!table->is_statement) {
        buffer_puts(sql, reading->count ? "SELECT " : "SELECT 1");
        for (size_t i = 0; i < reading->count; i++)
            buffer_printf(sql, "%s%s", i ? ", " : "", table->columns[reading->columns[i]].selected);
        buffer_puts(sql, " FROM ");
    }
    buffer_puts(sql, table->from);
    if (reading->call->condition) buffer_printf(sql, " WHERE %s", reading->call->condition);
}

/* Not in `init`: a remote would wait, and might give up, while the other side of a join is read. */
static Status start(Reading *reading, Error *err) {
    ForeignCall *call = reading->call;
    Buffer sql = {0};
    write_select(reading, &sql);
    pthread_mutex_lock(&call->session->lock);
    buffer_printf(&call->sent, "\nsent=%s", buffer_text(&sql));
    pthread_mutex_unlock(&call->session->lock);
    Status st = buffer_status(&sql, err);
    if (!st)
        st = call->table->driver->start(call->table, buffer_text(&sql), reading->columns,
                                        reading->count, &reading->stream, err);
    buffer_free(&sql);
    return st;
}

/* Each vector starts at a multiple of the engine's size, so its validity starts at a whole byte. */
static Status fill(Reading *reading, size_t place, size_t rows, duckdb_vector vector, Error *err) {
    const ForeignBatch *batch = &reading->batch;
    const IpcField *field = batch->layout
                                ? ipc_child(batch->layout, (int64_t)place)
                                : &reading->call->table->columns[reading->columns[place]].field;
    const ArrowArray *array = batch->rows->children[place];
    size_t first = reading->next_row, width = (size_t)field->type.width;
    if (!arrow_is_native(field)) {
        arena_reset(&reading->scratch);
        TRY_IN(arrow_fill_vector(field, array, first, rows, &reading->scratch, vector, err), err,
               "column %s", field->schema.name);
        return ST_OK;
    }
    if (array->null_count)
        vector_copy_validity(vector, (const char *)array->buffers[0] + first / 8, rows);
    memcpy(duckdb_vector_get_data(vector), (const char *)array->buffers[1] + first * width,
           rows * width);
    return ST_OK;
}

static Status next_rows(Reading *reading, duckdb_data_chunk output, Error *err) {
    ForeignCall *call = reading->call;
    ForeignBatch *batch = &reading->batch;
    if (!reading->stream) TRY(start(reading, err));
    while (!batch->rows || reading->next_row == (size_t)batch->rows->length) {
        if (reading->has_ended) return ST_OK;
        TRY(access_check_cancelled(call->session->access, err));
        *batch = (ForeignBatch){0};
        pthread_rwlock_rdlock(&call->awaiting);
        Status st = call->table->driver->next(reading->stream, batch, err);
        pthread_rwlock_unlock(&call->awaiting);
        if (st) return st;
        reading->has_ended = !batch->rows;
        reading->next_row = 0;
    }
    size_t rows = MIN((size_t)batch->rows->length - reading->next_row, duckdb_vector_size());
    for (size_t i = 0; i < reading->projected; i++)
        TRY(fill(reading, reading->places[i], rows,
                 duckdb_data_chunk_get_vector(output, reading->outputs[i]), err));
    reading->next_row += rows;
    call->rows += rows;
    duckdb_data_chunk_set_size(output, rows);
    return ST_OK;
}

static void produce(duckdb_function_info info, duckdb_data_chunk output) {
    Reading *reading = duckdb_function_get_init_data(info);
    Error err;
    Status st = next_rows(reading, output, &err);
    if (!st) return;
    error_prefix(&err, "%s", reading->call->table->label);
    duckdb_function_set_error(info, session_raise(reading->call->session, st, &err));
}

Status add_foreign_function(Engine *engine, duckdb_connection connection, Error *err) {
    TableFunction function = {FOREIGN_FUNCTION,        1, 1, bind, init, NULL, produce,
                              .takes_projection = true};
    return engine_add_table_function(engine, connection, &function, err);
}

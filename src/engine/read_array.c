/* The table function behind every read_<format>(). */
#include <stdlib.h>

#include "engine/call.h"
#include "scan/scan.h"

/* Repeated text is free here, but not once a writer has spelled it out for each row. */
enum { MAX_VECTOR_BYTES = 4 << 20 };

typedef struct {
    Scan *scan;
    size_t count;
    uint32_t *outputs; /* the column of each, or NO_COLUMN */
    uint32_t *read;
    Arena arena;
} Reading;

typedef struct {
    Block *block;
    size_t limit; /* of rows in a vector */
    Rows rows;
    Vector vector;
} Position;

static void bind(duckdb_bind_info info) {
    Session *session = bind_session(info);
    Error err;
    Call *call;
    if (!session) {
        duckdb_bind_set_error(info, "array files cannot be read here");
        return;
    }
    Status st = call_bind(session, info, &call, &err);
    if (st) {
        duckdb_bind_set_error(info, session_raise(session, st, &err));
        return;
    }
    for (const Offer *offer = call->offers; offer < call->offers + call->offer_count; offer++) {
        const Column *column =
            offer->column == NO_COLUMN ? NULL : &call->collection->columns[offer->column];
        if (column)
            bind_add_column(info, offer->name, column->type, column->is_list);
        else
            bind_add_column(info, offer->name, offer->refusal ? TYPE_I8 : TYPE_BOOL, false);
    }
    duckdb_bind_set_cardinality(info, MIN(collection_rows(call->collection), UINT64_C(1) << 56),
                                false);
    duckdb_bind_set_bind_data(info, call, NULL);
}

static void close_reading(void *state) {
    Reading *reading = state;
    scan_close(reading->scan);
    arena_free(&reading->arena);
    free(reading);
}

static Status open_reading(const Call *call, duckdb_init_info info, Reading *reading, Error *err) {
    reading->count = duckdb_init_get_column_count(info);
    reading->outputs = ARENA_NEW(&reading->arena, uint32_t, reading->count);
    reading->read = ARENA_NEW(&reading->arena, uint32_t, reading->count);
    if (!reading->outputs || !reading->read) return error_nomem(err);
    size_t read = 0;
    for (size_t i = 0; i < reading->count; i++) {
        idx_t index = duckdb_init_get_column_index(info, i);
        Offer offer =
            index < call->offer_count ? call->offers[index] : (Offer){.column = NO_COLUMN};
        if (offer.refusal) return error_set(err, ST_INVALID, "%s", offer.refusal);
        reading->outputs[i] = offer.column;
        if (offer.column != NO_COLUMN) reading->read[read++] = offer.column;
    }
    for (size_t i = 0; i < read; i++)
        TRY(call_check_units(call, reading->read[i], reading->read, read, err));
    ScanOptions options = {call->collection, reading->read, read, .predicate = call->predicate};
    return scan_open(&options, &reading->scan, err);
}

static void init(duckdb_init_info info) {
    const Call *call = duckdb_init_get_bind_data(info);
    Reading *reading = calloc(1, sizeof *reading);
    Error err;
    if (reading) duckdb_init_set_init_data(info, reading, close_reading);
    Status st = reading ? open_reading(call, info, reading, &err) : error_nomem(&err);
    if (st) duckdb_init_set_error(info, session_raise(call->session, st, &err));
    duckdb_init_set_max_threads(info, call->collection->options.settings->worker_threads);
}

static void init_thread(duckdb_init_info info) {
    Position *position = calloc(1, sizeof *position);
    if (position)
        duckdb_init_set_init_data(info, position, free);
    else
        duckdb_init_set_error(info, "out of memory");
}

static const Cells *output_cells(const Block *block, uint32_t column) {
    return &block->slots[block->part->plan->slot_of_column[column]];
}

static size_t rows_that_fit(const Reading *reading, const Block *block) {
    size_t bytes = 1;
    for (size_t i = 0; i < reading->count; i++) {
        if (reading->outputs[i] == NO_COLUMN) continue;
        const Cells *cells = output_cells(block, reading->outputs[i]);
        size_t count = cells->axes ? 1 : cells->values.count;
        bytes += count * type_size(cells->values.type);
        for (size_t k = 0; type_is_text(cells->values.type) && k < count; k++)
            bytes += ((Text *)cells->values.data)[k].size;
    }
    return MIN(MAX_VECTOR_BYTES / bytes + 1, VECTOR_ROWS);
}

static Status write_column(const Call *call, Position *at, uint32_t column, duckdb_vector target,
                           Error *err) {
    const Collection *c = call->collection;
    vector_start(&at->vector, target);
    if (column == NO_COLUMN) {
        memset(at->vector.data, 0, at->rows.count);
        return ST_OK;
    }
    const Cells *cells = output_cells(at->block, column);
    if (c->columns[column].is_list) {
        bool is_present = collection_field(c, at->block->part->member, column);
        return vector_repeat_list(&at->vector, is_present ? &cells->values : NULL, at->rows.count,
                                  target, err);
    }
    rows_write(&at->rows, cells, &at->vector);
    vector_finish(&at->vector, cells->values.type, at->rows.count, target);
    return ST_OK;
}

static Status next_rows(Call *call, Reading *reading, Position *at, duckdb_data_chunk output,
                        Error *err) {
    while (!at->block || !rows_advance(&at->rows, at->limit)) {
        TRY(scan_next(reading->scan, &at->block, err));
        if (!at->block) return ST_OK;
        at->rows.block = at->block;
        at->rows.position = 0;
        at->limit = rows_that_fit(reading, at->block);
    }
    for (size_t i = 0; i < reading->count; i++)
        TRY(write_column(call, at, reading->outputs[i], duckdb_data_chunk_get_vector(output, i),
                         err));
    call->counters.rows += at->rows.count;
    duckdb_data_chunk_set_size(output, at->rows.count);
    return ST_OK;
}

static void produce(duckdb_function_info info, duckdb_data_chunk output) {
    Call *call = duckdb_function_get_bind_data(info);
    Error err;
    Status st = next_rows(call, duckdb_function_get_init_data(info),
                          duckdb_function_get_local_init_data(info), output, &err);
    if (st) duckdb_function_set_error(info, session_raise(call->session, st, &err));
}

Status add_array_function(Engine *engine, duckdb_connection connection, Error *err) {
    TableFunction function = {ARRAY_FUNCTION,          1, 1, NULL, bind, init, init_thread, produce,
                              .takes_projection = true};
    return engine_add_table_function(engine, connection, &function, err);
}

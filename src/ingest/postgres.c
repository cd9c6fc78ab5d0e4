/* PostgreSQL as a store, filled by binary COPY. */
#include "remote/postgres.h"

#include <stdlib.h>

#include "base/clock.h"
#include "ingest/database.h"

#define MICROS_TO_2000 (946684800 * MICROS_PER_SECOND)
#define STAGE "pg_temp.pharos_stage"

typedef struct {
    PGconn *connection;
    Buffer bytes;
    const char *from_stage; /* the INSERT that follows the COPY, or NULL */
} Postgres;

static json_t *cell_value(const PGresult *result, int row, int column) {
    enum {
        BOOL = 16,
        INT8 = 20,
        INT2 = 21,
        INT4 = 23,
        JSON = 114,
        FLOAT4 = 700,
        FLOAT8 = 701,
        NUMERIC = 1700,
        JSONB = 3802
    };
    if (libpq.PQgetisnull(result, row, column)) return json_null();
    const char *text = libpq.PQgetvalue(result, row, column);
    json_t *value = NULL;
    switch (libpq.PQftype(result, column)) {
    case BOOL: return json_boolean(*text == 't');
    case FLOAT4:
    case FLOAT8: value = json_real(strtod(text, NULL)); break;
    case INT2:
    case INT4:
    case INT8:
    case NUMERIC:
    case JSON:
    case JSONB: value = json_loads(text, JSON_DECODE_ANY, NULL); break;
    default: break;
    }
    return value ? value : json_string(text);
}

static Status rows_of(const PGresult *result, json_t **out, Error *err) {
    bool failed = !(*out = json_array());
    for (int r = -1; !failed && r < libpq.PQntuples(result); r++) {
        json_t *row = json_array();
        for (int c = 0; c < libpq.PQnfields(result); c++)
            failed |= json_array_append_new(row, r < 0 ? json_string(libpq.PQfname(result, c))
                                                       : cell_value(result, r, c)) != 0;
        failed |= json_array_append_new(*out, row) != 0;
    }
    return failed ? error_nomem(err) : ST_OK;
}

/* PQexecParams takes one statement and no more. */
static Status run(Link *link, const char *sql, json_t **rows, Error *err) {
    PGconn *connection = ((Postgres *)link->state)->connection;
    PGresult *result = libpq.PQexecParams(connection, sql, 0, NULL, NULL, NULL, NULL, 0);
    Status st = postgres_check(connection, result, err);
    if (!st && rows) st = rows_of(result, rows, err);
    libpq.PQclear(result);
    return st;
}

static Status connect_to(Link *link, const char *name, Error *err) {
    return postgres_connect(link->database->options, name, &((Postgres *)link->state)->connection,
                            err);
}

static Status open_postgres(Link *link, Error *err) {
    Postgres *postgres = link->state = calloc(1, sizeof *postgres);
    if (!postgres) return error_nomem(err);
    const char *name = json_text(link->database->options, "name");
    if (connect_to(link, name, err)) {
        /* libpq gives no code for a missing database, and its message may be in any language. */
        Error ignored;
        if (connect_to(link, "postgres", &ignored) ||
            link_run(link, NULL, &ignored, "CREATE DATABASE %s ENCODING UTF8 TEMPLATE template0",
                     link_quote(link, '"', name)))
            return ST_IO;
        libpq.PQfinish(postgres->connection);
        TRY(connect_to(link, name, err));
    }
    /* The journal forgets rows once their commit returns, so it must have reached the disk. */
    return link_run(link, NULL, err,
                    "SELECT set_config('synchronous_commit', 'local', false) WHERE "
                    "current_setting('synchronous_commit') = 'off'");
}

static void close_postgres(Link *link) {
    Postgres *postgres = link->state;
    if (postgres->connection) libpq.PQfinish(postgres->connection);
    buffer_free(&postgres->bytes);
    free(postgres);
}

/* The lock also waits out the commit of a loader that has died. */
static Status begin(Link *link, Error *err) {
    TRY(link_run(link, NULL, err, "BEGIN ISOLATION LEVEL READ COMMITTED"));
    return link_run(link, NULL, err, "SELECT pg_advisory_xact_lock(hashtext(%s))",
                    link_quote(link, '\'', link->name));
}

static Status describe(Link *link, json_t **rows, Error *err) {
    return link_run(link, rows, err,
                    "SELECT attname, format_type(atttypid, -1) FROM pg_attribute WHERE attrelid = "
                    "to_regclass(%s) AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
                    link_quote(link, '\'', link->sql_name));
}

static Status create(Link *link, const char *columns, const Slice *layout, Error *err) {
    bool is_unlogged = json_is_true(json_object_get(link->database->options, "unlog"));
    TRY(link_run(link, NULL, err, "CREATE %sTABLE %s (%s)", is_unlogged ? "UNLOGGED " : "",
                 link->sql_name, columns));
    for (const SliceColumn *column = layout->columns;
         column < layout->columns + layout->column_count; column++)
        if (column->type == FIELD_TIME)
            TRY(link_run(link, NULL, err, "CREATE INDEX ON %s (%s)", link->sql_name,
                         link_quote(link, '"', column->name)));
    return ST_OK;
}

static Status retype(Link *link, const char *column, FieldType from, FieldType to, Error *err) {
    (void)from;
    const char *type = link->driver->types[to];
    return link_run(link, NULL, err, "ALTER TABLE %s ALTER %s TYPE %s USING %s::%s", link->sql_name,
                    column, type, column, type);
}

/* Binary COPY casts nothing, so rows for a table with types of its own pass through one with ours.
 */
static Status prepare_stage(Link *link, const Slice *layout, const json_t *declared, Error *err) {
    Buffer columns = {0}, casts = {0};
    bool differs = false;
    for (size_t i = 0; i < layout->column_count; i++) {
        const char *name = link_quote(link, '"', layout->columns[i].name),
                   *ours = link->driver->types[layout->columns[i].type];
        const char *theirs = json_text(declared, layout->columns[i].name);
        differs |= strcmp(ours, theirs) != 0;
        buffer_printf(&columns, "%s%s %s", i ? ", " : "", name, ours);
        buffer_printf(&casts, "%s%s::%s", i ? ", " : "", name, theirs);
    }
    Postgres *postgres = link->state;
    postgres->from_stage =
        differs ? arena_printf(&link->arena, "INSERT INTO %s (%s) SELECT %s FROM " STAGE,
                               link->sql_name, link_column_list(link, layout), buffer_text(&casts))
                : NULL;
    Status st = ST_OK;
    if (differs)
        st = columns.failed || casts.failed || !postgres->from_stage
                 ? error_nomem(err)
                 : link_run(link, NULL, err, "CREATE TABLE " STAGE " (%s) ON COMMIT DROP",
                            buffer_text(&columns));
    buffer_free(&columns);
    buffer_free(&casts);
    return st;
}

static Status send_bytes(Postgres *postgres, const void *bytes, size_t size, Error *err) {
    return libpq.PQputCopyData(postgres->connection, bytes, (int)size) == 1
               ? ST_OK
               : postgres_check(postgres->connection, NULL, err);
}

static void put_be(Buffer *out, uint64_t value, size_t width) {
    buffer_le(out, __builtin_bswap64(value) >> (64 - 8 * width), width);
}

static void put_cell(Buffer *out, const SliceColumn *column, size_t row) {
    if (!column->is_present[row]) {
        put_be(out, UINT32_MAX, 4);
    } else if (column->type >= FIELD_JSON) {
        put_be(out, column->texts[row].size, 4);
        buffer_append(out, column->texts[row].at, column->texts[row].size);
    } else {
        size_t width = column->type == FIELD_BOOLEAN ? 1 : 8;
        put_be(out, width, 4);
        put_be(out,
               (uint64_t)column->integers[row] - (column->type == FIELD_TIME ? MICROS_TO_2000 : 0),
               width);
    }
}

static Status send_slice(Postgres *postgres, const Slice *slice, Error *err) {
    Buffer *bytes = &postgres->bytes;
    bytes->size = 0;
    for (size_t row = 0; row < slice->rows; row++) {
        put_be(bytes, slice->column_count, 2);
        for (size_t i = 0; i < slice->column_count; i++) put_cell(bytes, &slice->columns[i], row);
    }
    TRY(buffer_status(bytes, err));
    return send_bytes(postgres, bytes->data, bytes->size, err);
}

static Status send_rows(Postgres *postgres, SliceSource *source, Error *err) {
    static const char header[19] = "PGCOPY\n\377\r\n";
    TRY(send_bytes(postgres, header, sizeof header, err));
    for (;;) {
        TRY(source->next(source, err));
        if (!source->slice.rows) return send_bytes(postgres, "\377\377", 2, err);
        TRY(send_slice(postgres, &source->slice, err));
    }
}

static Status copy(Link *link, SliceSource *source, const json_t *declared, Error *err) {
    Postgres *postgres = link->state;
    TRY(prepare_stage(link, &source->slice, declared, err));
    TRY(link_run(link, NULL, err, "COPY %s (%s) FROM STDIN (FORMAT binary)",
                 postgres->from_stage ? STAGE : link->sql_name,
                 link_column_list(link, &source->slice)));
    Status outcome = send_rows(postgres, source, err);
    libpq.PQputCopyEnd(postgres->connection, outcome ? "the load was abandoned" : NULL);
    PGresult *result = libpq.PQgetResult(postgres->connection);
    if (!outcome) outcome = postgres_check(postgres->connection, result, err);
    libpq.PQclear(result);
    return !outcome && postgres->from_stage ? run(link, postgres->from_stage, NULL, err) : outcome;
}

const Driver driver_postgres = {
    "psql",
    {NULL, "boolean", "bigint", "double precision", "timestamp without time zone", "json", "text"},
    "bigserial PRIMARY KEY",
    "pharos_loaded",
    open_postgres,
    close_postgres,
    run,
    begin,
    link_end_plainly,
    describe,
    create,
    retype,
    copy};

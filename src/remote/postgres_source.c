/* STORED AS POSTGRES. Rows come by binary COPY, those of a large table over several connections
 * that share one snapshot. */
#include <stdlib.h>

#include "remote/feed.h"
#include "remote/postgres.h"
#include "remote/postgres_types.h"

enum { STORES_UTF8 = 1, CAN_SPLIT = 2 };
/* Reading this many pages of 8 kB takes several times as long as connecting. */
enum { LEAST_PART_PAGES = 1024 };
enum { SCANS_PAGE_RANGES_SINCE = 140000 };

/* The caller clears *out, which may be NULL for no result, on success. */
static Status run(PGconn *connection, const char *sql, PGresult **out, Error *err) {
    PGresult *result = libpq.PQexec(connection, sql);
    Status st = postgres_check(connection, result, err);
    if (st || !out)
        libpq.PQclear(result);
    else
        *out = result;
    return st;
}

/* Appends the first value of the result, if it has one. Empties `sql`. */
static Status ask(PGconn *connection, Buffer *sql, Buffer *answer, Error *err) {
    PGresult *result;
    Status st = buffer_status(sql, err);
    if (!st) st = run(connection, buffer_text(sql), &result, err);
    buffer_free(sql);
    if (st) return st;
    if (answer && libpq.PQntuples(result) && libpq.PQnfields(result))
        buffer_puts(answer, libpq.PQgetvalue(result, 0, 0));
    libpq.PQclear(result);
    return ST_OK;
}

static void disconnect(void *connection) {
    libpq.PQfinish(connection);
}

static int socket_of(void *connection) {
    return libpq.PQsocket(connection);
}

/* The transaction's lock keeps the columns as they were described. */
static Status connect_to(const Database *database, void **out, Error *err) {
    TRY(postgres_connect(database->options, database_option(database, "database"), (PGconn **)out,
                         err));
    /* Lets a server that can do so end a statement when we hang up. */
    libpq.PQclear(libpq.PQexec(*out, "SET client_connection_check_interval = 1000"));
    return run(*out,
               "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
               "SET LOCAL idle_in_transaction_session_timeout = 0;"
               "SET LOCAL extra_float_digits = 3",
               NULL, err);
}

static void write_relation(const Database *database, const char *before, Buffer *sql) {
    buffer_printf(sql, "%s FROM pg_catalog.pg_class WHERE oid = ", before);
    buffer_quote(sql, '\'', database->table.from);
    buffer_puts(sql, "::regclass");
}

static Status measure(Database *database, PGconn *connection, Error *err) {
    Buffer sql = {0}, answer = {0};
    write_relation(database, "SELECT greatest(reltuples, 0)::int8 || relkind::text", &sql);
    Status st = ask(connection, &sql, &answer, err);
    char *kind;
    database->table.rows = strtoull(buffer_text(&answer), &kind, 10);
    if ((*kind == 'r' || *kind == 'm') &&
        libpq.PQserverVersion(connection) >= SCANS_PAGE_RANGES_SINCE)
        database->abilities |= CAN_SPLIT;
    const char *encoding = libpq.PQparameterStatus(connection, "server_encoding");
    if (encoding && !strcmp(encoding, "UTF8")) database->abilities |= STORES_UTF8;
    buffer_free(&answer);
    return st;
}

static Status describe(Database *database, void *connection, Error *err) {
    TRY(database_name_table(database, '"', err));
    const char *sql =
        arena_printf(&database->arena, "SELECT * FROM %s LIMIT 0", database->table.from);
    PGresult *result;
    TRY(sql ? run(connection, sql, &result, err) : error_nomem(err));
    Status st = ST_OK;
    for (int i = 0; !st && i < libpq.PQnfields(result); i++)
        st = postgres_add_column(database, libpq.PQfname(result, i), libpq.PQftype(result, i),
                                 libpq.PQfmod(result, i), err);
    libpq.PQclear(result);
    return st ? st : measure(database, connection, err);
}

/* Equality keeps the column's collation, and so its index: no collation tells equal bytes apart. */
static bool write_value(const Database *database, const ForeignTest *test, Buffer *sql) {
    static const char *const casts[] = {[FOREIGN_REAL] = "float8",
                                        [FOREIGN_DATE] = "date",
                                        [FOREIGN_TIMESTAMP] = "timestamp",
                                        [FOREIGN_TIMESTAMP_TZ] = "timestamptz"};
    if (test->kind == FOREIGN_TEXT) {
        buffer_quote(sql, '\'', test->value);
        if (strcmp(test->comparison, "=") != 0) buffer_puts(sql, " COLLATE \"C\"");
        return database->abilities & STORES_UTF8 || is_ascii(test->value);
    }
    if (casts[test->kind])
        buffer_printf(sql, "'%s%s'::%s", test->value,
                      test->kind == FOREIGN_TIMESTAMP_TZ ? "+00" : "", casts[test->kind]);
    else
        buffer_puts(sql, test->value);
    return true;
}

/* A message holds one row, the first after the stream's header; the last holds a count of -1. */
static Status add_row(RowReader *reader, Cursor row, bool is_first, Error *err) {
    size_t size = row.left;
    if (is_first) {
        cursor_take(&row, 15); /* signature and flags */
        cursor_take(&row, cursor_be(&row, 4));
    }
    uint64_t count = cursor_be(&row, 2);
    if (count == UINT16_MAX && !row.left) return ST_OK;
    if (count != MAX(reader->count, 1))
        return error_set(err, ST_CORRUPT, "a row does not have the columns that were asked for");
    for (Cells *cells = reader->cells; cells < reader->cells + reader->count; cells++)
        TRY_IN(postgres_add_value(cells, &row, err), err, "column %s", cells->field->schema.name);
    return feed_end_row(reader, size, err);
}

static Status copy_rows(RowReader *reader, const char *select, Error *err) {
    PGconn *connection = reader->connection;
    Buffer sql = {0};
    buffer_printf(&sql, "COPY (%s) TO STDOUT (FORMAT binary)", select);
    TRY(ask(connection, &sql, NULL, err));
    char *row;
    int size;
    for (bool is_first = true; (size = libpq.PQgetCopyData(connection, &row, 0)) > 0;
         is_first = false) {
        Status st = add_row(reader, cursor_over(row, (size_t)size), is_first, err);
        libpq.PQfreemem(row);
        TRY(st);
    }
    /* Only the result that follows tells the last row from a failure. */
    PGresult *result = size == -1 ? libpq.PQgetResult(connection) : NULL;
    Status st = postgres_check(connection, result, err);
    libpq.PQclear(result);
    return st;
}

static Status read_part(RowReader *reader, Error *err) {
    return copy_rows(reader, reader->sql, err);
}

/* The table's pages if the server would read them all in one process, and else 0. */
static Status count_scanned_pages(const RowReader *reader, uint64_t *pages, Error *err) {
    Buffer sql = {0}, size = {0}, plan = {0};
    write_relation(reader->database,
                   "SELECT pg_relation_size(oid) / current_setting('block_size')::int", &sql);
    Status st = ask(reader->connection, &sql, &size, err);
    *pages = strtoull(buffer_text(&size), NULL, 10);
    if (*pages >= 2 * (uint64_t)LEAST_PART_PAGES) {
        buffer_printf(&sql, "EXPLAIN (COSTS false) %s", reader->sql);
        st = ask(reader->connection, &sql, &plan, err);
    }
    if (strncmp(buffer_text(&plan), "Seq Scan", 8) != 0) *pages = 0;
    buffer_free(&size);
    buffer_free(&plan);
    return st;
}

/* NULL if the server has no connection to spare. Waiting for the table's lock could be waiting for
 * a statement that waits for our first connection. */
static PGconn *join_snapshot(const Database *database, const char *snapshot) {
    void *connection = NULL;
    Error ignored;
    if (!connect_to(database, &connection, &ignored)) {
        Buffer sql = {0};
        buffer_puts(&sql, "SET TRANSACTION SNAPSHOT ");
        buffer_quote(&sql, '\'', snapshot);
        buffer_printf(&sql, "; SET LOCAL lock_timeout = 100; SELECT FROM %s LIMIT 0",
                      database->table.from);
        if (!ask(connection, &sql, NULL, &ignored)) return connection;
    }
    libpq.PQfinish(connection);
    return NULL;
}

/* The statement's WHERE clause, or its end. Only names are quoted before it. */
static const char *find_where(const char *sql) {
    for (bool is_quoted = false; *sql && (is_quoted || strncmp(sql, " WHERE ", 7) != 0); sql++)
        is_quoted ^= *sql == '"';
    return sql;
}

/* The statement for the pages from `first` up to `end`, which is 0 for all the rest. */
static const char *write_part(const RowReader *reader, uint64_t first, uint64_t end, Buffer *sql) {
    const char *where = find_where(reader->sql);
    sql->size = 0;
    buffer_append(sql, reader->sql, (size_t)(where - reader->sql));
    buffer_printf(sql, " WHERE ctid >= '(%ju,0)'", (uintmax_t)first);
    if (end) buffer_printf(sql, " AND ctid < '(%ju,0)'", (uintmax_t)end);
    if (*where) buffer_printf(sql, " AND (%s)", where + strlen(" WHERE "));
    return buffer_text(sql);
}

/* Hands parts off the table's end to other readers for as long as they can connect. */
static Status read_in_parts(RowReader *reader, uint64_t pages, uint64_t parts, Error *err) {
    Buffer sql = {0}, snapshot = {0};
    uint64_t end = 0;
    buffer_puts(&sql, "SELECT pg_export_snapshot()");
    Status st = ask(reader->connection, &sql, &snapshot, err);
    for (uint64_t part = parts - 1; !st && part; part--) {
        uint64_t first = pages * part / parts;
        const char *select = write_part(reader, first, end, &sql);
        PGconn *other = sql.failed ? NULL : join_snapshot(reader->database, buffer_text(&snapshot));
        if (!other) break;
        st = feed_fork(reader, read_part, other, select, err);
        end = first;
    }
    const char *select = write_part(reader, 0, end, &sql);
    if (!st) st = sql.failed ? error_nomem(err) : copy_rows(reader, select, err);
    buffer_free(&sql);
    buffer_free(&snapshot);
    return st;
}

static Status read_rows(RowReader *reader, Error *err) {
    const Database *database = reader->database;
    uint64_t pages = 0;
    if (database->abilities & CAN_SPLIT) TRY(count_scanned_pages(reader, &pages, err));
    uint64_t parts = MIN(pages / LEAST_PART_PAGES, database->connections);
    return parts > 1 ? read_in_parts(reader, pages, parts, err) : read_part(reader, err);
}

Status postgres_open(const Remote *remote, ForeignTable **out, Error *err) {
    static const DatabaseKind kind = {"5432",    connect_to, socket_of,  describe,
                                      read_rows, disconnect, write_value};
    return database_open(&kind, remote, out, err);
}

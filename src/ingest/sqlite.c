/* SQLite as a store. It has no type for times, so they are text that sorts. */
#include <sqlite3.h>

#include "base/library.h"
#include "ingest/database.h"

// clang-format off
#define SYMBOLS(X) \
    X(sqlite3_open_v2) X(sqlite3_close) X(sqlite3_busy_timeout) X(sqlite3_errmsg) X(sqlite3_errcode) \
    X(sqlite3_prepare_v2) X(sqlite3_step) X(sqlite3_reset) X(sqlite3_finalize) X(sqlite3_bind_null) \
    X(sqlite3_bind_int64) X(sqlite3_bind_double) X(sqlite3_bind_text) X(sqlite3_column_count) \
    X(sqlite3_column_name) X(sqlite3_column_type) X(sqlite3_column_int64) X(sqlite3_column_double) \
    X(sqlite3_column_text)
// clang-format on
LIBRARY_DEFINE(sqlite, SYMBOLS)

enum { PATIENCE_MILLISECONDS = 30000 };

static Status failure(const Link *link, Error *err) {
    sqlite3 *file = link->state;
    int code = sqlite.sqlite3_errcode(file);
    bool is_refusal = code == SQLITE_ERROR || code == SQLITE_CONSTRAINT ||
                      code == SQLITE_MISMATCH || code == SQLITE_TOOBIG;
    return error_set(err, is_refusal ? ST_INVALID : ST_IO, "SQLite: %s",
                     sqlite.sqlite3_errmsg(file));
}

static json_t *cell_value(sqlite3_stmt *statement, int column) {
    switch (sqlite.sqlite3_column_type(statement, column)) {
    case SQLITE_NULL: return json_null();
    case SQLITE_INTEGER: return json_integer(sqlite.sqlite3_column_int64(statement, column));
    case SQLITE_FLOAT: return json_real(sqlite.sqlite3_column_double(statement, column));
    default: return json_string((const char *)sqlite.sqlite3_column_text(statement, column));
    }
}

static bool add_row(json_t *rows, sqlite3_stmt *statement, bool of_names) {
    json_t *row = json_array();
    bool failed = false;
    for (int c = 0; c < sqlite.sqlite3_column_count(statement); c++)
        failed |= json_array_append_new(
                      row, of_names ? json_string(sqlite.sqlite3_column_name(statement, c))
                                    : cell_value(statement, c)) != 0;
    return !json_array_append_new(rows, row) && !failed;
}

static Status run(Link *link, const char *sql, json_t **rows, Error *err) {
    sqlite3_stmt *statement;
    if (sqlite.sqlite3_prepare_v2(link->state, sql, -1, &statement, NULL))
        return failure(link, err);
    bool is_whole = !rows || add_row(*rows = json_array(), statement, true);
    int code;
    while ((code = sqlite.sqlite3_step(statement)) == SQLITE_ROW)
        is_whole &= !rows || add_row(*rows, statement, false);
    Status st = code != SQLITE_DONE ? failure(link, err)
                : is_whole          ? ST_OK
                                    : error_set(err, ST_INVALID,
                                                "SQLite: a value is neither text nor a finite number");
    sqlite.sqlite3_finalize(statement);
    return st;
}

static Status open_sqlite(Link *link, Error *err) {
    TRY(sqlite_load(err));
    if (sqlite.sqlite3_open_v2(json_text(link->database->options, "path"), (sqlite3 **)&link->state,
                               SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
                               NULL))
        return failure(link, err);
    sqlite.sqlite3_busy_timeout(link->state, PATIENCE_MILLISECONDS);
    TRY(run(link, "PRAGMA journal_mode = WAL", NULL, err));
    return run(link, "PRAGMA synchronous = FULL", NULL, err);
}

static void close_sqlite(Link *link) {
    sqlite.sqlite3_close(link->state);
}

static Status begin(Link *link, Error *err) {
    return run(link, "BEGIN IMMEDIATE", NULL, err);
}

static Status describe(Link *link, json_t **rows, Error *err) {
    return link_run(link, rows, err, "SELECT name, type FROM pragma_table_info(%s)",
                    link_quote(link, '\'', link->table));
}

static Status create(Link *link, const char *columns, const Slice *layout, Error *err) {
    (void)layout;
    return link_run(link, NULL, err, "CREATE TABLE %s (%s)", link->sql_name, columns);
}

/* SQLite changes no column's type, and the old one would turn the text 007 into 7. No key is
 * normalized to the name of the new column. */
static Status retype(Link *link, const char *column, FieldType from, FieldType to, Error *err) {
    const char *table = link->sql_name;
    TRY(link_run(link, NULL, err, "ALTER TABLE %s ADD \"?\" %s", table, link->driver->types[to]));
    if (from == FIELD_BOOLEAN)
        TRY(link_run(link, NULL, err,
                     "UPDATE %s SET \"?\" = CASE %s WHEN 1 THEN 'true' WHEN 0 THEN 'false' END",
                     table, column));
    else
        TRY(link_run(link, NULL, err, "UPDATE %s SET \"?\" = %s", table, column));
    TRY(link_run(link, NULL, err, "ALTER TABLE %s DROP %s", table, column));
    return link_run(link, NULL, err, "ALTER TABLE %s RENAME \"?\" TO %s", table, column);
}

static int bind_cell(sqlite3_stmt *insert, int place, const SliceColumn *column, size_t row) {
    char time[TIME_ROOM];
    switch (column->is_present[row] ? column->type : FIELD_NONE) {
    case FIELD_NONE: return sqlite.sqlite3_bind_null(insert, place);
    case FIELD_BOOLEAN:
    case FIELD_INTEGER: return sqlite.sqlite3_bind_int64(insert, place, column->integers[row]);
    case FIELD_DOUBLE: return sqlite.sqlite3_bind_double(insert, place, column->doubles[row]);
    case FIELD_TIME:
        return sqlite.sqlite3_bind_text(insert, place, time_text(column->integers[row], time), -1,
                                        SQLITE_TRANSIENT);
    default:
        return sqlite.sqlite3_bind_text(insert, place, column->texts[row].at,
                                        (int)column->texts[row].size, SQLITE_STATIC);
    }
}

static Status insert_rows(Link *link, sqlite3_stmt *insert, SliceSource *source, Error *err) {
    const Slice *slice = &source->slice;
    do {
        TRY(source->next(source, err));
        for (size_t row = 0; row < slice->rows; row++) {
            for (size_t i = 0; i < slice->column_count; i++)
                if (bind_cell(insert, (int)i + 1, &slice->columns[i], row))
                    return failure(link, err);
            if (sqlite.sqlite3_step(insert) != SQLITE_DONE) return failure(link, err);
            sqlite.sqlite3_reset(insert);
        }
    } while (slice->rows);
    return ST_OK;
}

static Status copy(Link *link, SliceSource *source, const json_t *declared, Error *err) {
    (void)declared;
    const Slice *layout = &source->slice;
    Buffer sql = {0};
    buffer_printf(&sql, "INSERT INTO %s (%s) VALUES (", link->sql_name,
                  link_column_list(link, layout));
    for (size_t i = 1; i <= layout->column_count; i++)
        buffer_puts(&sql, i < layout->column_count ? "?," : "?)");
    sqlite3_stmt *insert = NULL;
    Status st = buffer_status(&sql, err);
    if (!st && sqlite.sqlite3_prepare_v2(link->state, buffer_text(&sql), -1, &insert, NULL))
        st = failure(link, err);
    if (!st) st = insert_rows(link, insert, source, err);
    sqlite.sqlite3_finalize(insert);
    buffer_free(&sql);
    return st;
}

const Driver driver_sqlite = {"sqlite",
                              {NULL, "BOOLEAN", "BIGINT", "DOUBLE", "TIMESTAMP", "JSON", "TEXT"},
                              "INTEGER PRIMARY KEY",
                              "pharos_loaded",
                              open_sqlite,
                              close_sqlite,
                              run,
                              begin,
                              link_end_plainly,
                              describe,
                              create,
                              retype,
                              copy};

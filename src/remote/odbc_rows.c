/* The rows of an ODBC statement. They come in blocks if the driver lets us go back for a value that
 * outgrew its place, and else one by one. */
#include "remote/login.h"
#include "remote/odbc.h"

enum {
    USUAL_BLOCK_ROWS = 256,
    MOST_BLOCK_ROWS = 8192,
    VARYING_BYTES = 256,
    PIECE_BYTES = 64 << 10
};

typedef struct {
    SQLSMALLINT type;
    size_t width, ending; /* the latter is the size of the NUL that ends text */
    bool is_varying;
    char *values;
    SQLLEN *lengths;
} Column;

typedef struct {
    RowReader *reader;
    OdbcConnection *connection;
    Column *columns;
    bool is_bound;
    Buffer whole; /* a value that was asked for by itself */
    Arena arena;
} Fetch;

static Status add_value(Fetch *fetch, Cells *cells, SQLSMALLINT type, const char *value,
                        size_t size, Error *err) {
    if (type == SQL_C_WCHAR) {
        TRY(odbc_recode(fetch->connection->to_utf8, value, size, &cells->bytes, err));
        return cells_add_bytes(cells, "", 0, err);
    }
    if (cells->field->type.layout == LAYOUT_BYTES) return cells_add_bytes(cells, value, size, err);
    if (type == SQL_C_CHAR) return cells_add_digits(cells, value, err);
    if (type == SQL_C_TYPE_TIMESTAMP) {
        const SQL_TIMESTAMP_STRUCT *time = (const SQL_TIMESTAMP_STRUCT *)value;
        cells_add_moment(cells, (Date){time->year, time->month, time->day},
                         micros_of_clock(time->hour, time->minute, time->second) +
                             time->fraction / 1000);
    } else if (type == SQL_C_BIT) {
        cells_add_bool(cells, *value);
    } else {
        cells_add_fixed(cells, value, (size_t)cells->field->type.width);
    }
    return ST_OK;
}

static bool is_cut(const Column *column, SQLLEN length, size_t room) {
    return column->is_varying && length != SQL_NULL_DATA &&
           (length < 0 || (size_t)length > room - column->ending);
}

/* Reads a value of the current row into `whole`, piece by piece. */
static Status get_whole(Fetch *fetch, size_t index, bool *is_null, Error *err) {
    const Column *column = &fetch->columns[index];
    Buffer *whole = &fetch->whole;
    whole->size = 0;
    for (bool has_more = true; has_more;) {
        SQLLEN length = 0;
        void *piece = buffer_extend(whole, PIECE_BYTES);
        if (!piece) return error_nomem(err);
        TRY(odbc_check(fetch->connection,
                       odbc.SQLGetData(fetch->connection->statement, (SQLUSMALLINT)(index + 1),
                                       column->type, piece, PIECE_BYTES, &length),
                       err));
        *is_null = length == SQL_NULL_DATA;
        has_more = is_cut(column, length, PIECE_BYTES);
        whole->size -= has_more ? column->ending : PIECE_BYTES - (size_t)MAX(length, 0);
    }
    return ST_OK;
}

static Status read_value(Fetch *fetch, size_t index, size_t row, size_t *row_size, Error *err) {
    const Column *column = &fetch->columns[index];
    Cells *cells = &fetch->reader->cells[index];
    const char *value = column->values + row * column->width;
    size_t size = (size_t)column->lengths[row];
    bool is_null = column->lengths[row] == SQL_NULL_DATA;
    if (!fetch->is_bound || is_cut(column, column->lengths[row], column->width)) {
        if (fetch->is_bound)
            TRY(odbc_check(fetch->connection,
                           odbc.SQLSetPos(fetch->connection->statement, row + 1, SQL_POSITION,
                                          SQL_LOCK_NO_CHANGE),
                           err));
        TRY(get_whole(fetch, index, &is_null, err));
        value = (const char *)fetch->whole.data;
        size = fetch->whole.size;
    }
    if (is_null) {
        cells_add_null(cells);
        return ST_OK;
    }
    *row_size += size;
    return add_value(fetch, cells, column->type, value, size, err);
}

static Status prepare_column(Fetch *fetch, size_t index, size_t rows, Error *err) {
    const RowReader *reader = fetch->reader;
    Column *column = &fetch->columns[index];
    int type = reader->database->types[reader->columns[index]];
    column->type = (SQLSMALLINT)type;
    column->ending = type == SQL_C_WCHAR ? sizeof(SQLWCHAR) : type == SQL_C_CHAR;
    column->is_varying = column->ending || type == SQL_C_BINARY;
    column->width = column->is_varying ? VARYING_BYTES
                    : type == SQL_C_TYPE_TIMESTAMP
                        ? sizeof(SQL_TIMESTAMP_STRUCT)
                        : (size_t)MAX(reader->cells[index].field->type.width, 1);
    column->values = arena_alloc(&fetch->arena, rows, column->width);
    column->lengths = ARENA_NEW(&fetch->arena, SQLLEN, rows);
    if (!column->values || !column->lengths) return error_nomem(err);
    if (!fetch->is_bound) return ST_OK;
    return odbc_check(fetch->connection,
                      odbc.SQLBindCol(fetch->connection->statement, (SQLUSMALLINT)(index + 1),
                                      column->type, column->values, (SQLLEN)column->width,
                                      column->lengths),
                      err);
}

static Status set_attribute(const Fetch *fetch, SQLINTEGER attribute, void *value, Error *err) {
    return odbc_check(fetch->connection,
                      odbc.SQLSetStmtAttr(fetch->connection->statement, attribute, value, 0), err);
}

static Status prepare(Fetch *fetch, SQLULEN *fetched, SQLUSMALLINT **outcomes, Error *err) {
    const RowReader *reader = fetch->reader;
    unsigned rows = USUAL_BLOCK_ROWS;
    TRY(login_number(reader->database->options, "fetch_rows", MOST_BLOCK_ROWS, &rows, err));
    SQLUINTEGER offered = 0, needed = SQL_GD_BLOCK | SQL_GD_BOUND | SQL_GD_ANY_ORDER;
    odbc.SQLGetInfo(fetch->connection->link, SQL_GETDATA_EXTENSIONS, &offered, 0, NULL);
    if ((offered & needed) != needed) rows = 1;
    fetch->is_bound = rows > 1;
    fetch->columns = ARENA_NEW(&fetch->arena, Column, reader->count);
    *outcomes = ARENA_NEW(&fetch->arena, SQLUSMALLINT, rows);
    if (!fetch->columns || !*outcomes) return error_nomem(err);
    for (size_t i = 0; i < reader->count; i++) TRY(prepare_column(fetch, i, rows, err));
    if (!fetch->is_bound) return ST_OK;
    TRY(set_attribute(fetch, SQL_ATTR_ROW_ARRAY_SIZE, odbc_number(rows), err));
    TRY(set_attribute(fetch, SQL_ATTR_ROW_STATUS_PTR, *outcomes, err));
    return set_attribute(fetch, SQL_ATTR_ROWS_FETCHED_PTR, fetched, err);
}

static Status fetch_rows(Fetch *fetch, Error *err) {
    RowReader *reader = fetch->reader;
    SQLULEN fetched = 1;
    SQLUSMALLINT *outcomes;
    TRY(prepare(fetch, &fetched, &outcomes, err));
    for (SQLRETURN outcome;
         (outcome = odbc.SQLFetch(fetch->connection->statement)) != SQL_NO_DATA;) {
        TRY(odbc_check(fetch->connection, outcome, err));
        for (size_t row = 0, count = fetched; row < count; row++) {
            size_t size = 0;
            if (outcomes[row] == SQL_ROW_ERROR)
                return odbc_check(fetch->connection, SQL_ERROR, err);
            for (size_t i = 0; i < reader->count; i++)
                TRY_IN(read_value(fetch, i, row, &size, err), err, "column %s",
                       reader->cells[i].field->schema.name);
            TRY(feed_end_row(reader, size, err));
        }
    }
    return ST_OK;
}

Status odbc_read_rows(RowReader *reader, Error *err) {
    Fetch fetch = {.reader = reader, .connection = reader->connection};
    TRY(odbc_execute(fetch.connection, reader->sql, err));
    Status st = fetch_rows(&fetch, err);
    odbc_end_statement(fetch.connection); /* it points into the arena */
    buffer_free(&fetch.whole);
    arena_free(&fetch.arena);
    return st;
}

/* Parameters become literals, so that a prepared statement prunes files as any other does. */
#include <inttypes.h>
#include <stdlib.h>

#include "engine/token.h"
#include "query/output/text.h"
#include "server/flight/service.h"
#include "wire/ipc_feed.h"

enum { MOST_PARAMETERS = 65535, MOST_VALUES = 1 << 20, MOST_BOUND_BYTES = 16 << 20 };

typedef struct {
    const char *at;
    size_t unnumbered; /* ? that have been passed */
    const char *start; /* of the last one found */
    size_t index;
} Marks;

/* Finds the next ? or $n before `end`. */
static bool next_mark(Marks *marks, const char *end) {
    for (Token token; (token = token_next(&marks->at)).kind != TOKEN_END && token.start < end;) {
        marks->start = token.start;
        if (token_is(token, "?")) {
            marks->index = marks->unnumbered++;
            return true;
        }
        if (*token.start != '$' || token.start[1] < '1' || token.start[1] > '9') continue;
        char *after;
        marks->index = strtoull(token.start + 1, &after, 10) - 1;
        marks->at = after;
        return true;
    }
    return false;
}

size_t parameters_count(const char *sql) {
    size_t count = 0;
    const char *end = strchr(sql, '\0');
    for (Marks marks = {.at = sql}; next_mark(&marks, end);) count = MAX(count, marks.index + 1);
    return count;
}

static Status bind_part(const char *start, const char *end, const json_t *row, Buffer *out,
                        Error *err) {
    for (Marks marks = {.at = start}; next_mark(&marks, end); start = marks.at) {
        if (marks.index >= MOST_PARAMETERS)
            return error_set(err, ST_LIMIT, "more than %d parameters", MOST_PARAMETERS);
        const char *literal = json_string_value(json_array_get(row, marks.index));
        buffer_append(out, start, (size_t)(marks.start - start));
        buffer_printf(out, " %s ", literal ? literal : "NULL");
        if (out->size > MOST_BOUND_BYTES)
            return error_set(err, ST_LIMIT, "with its parameters the statement is above %d MiB",
                             MOST_BOUND_BYTES >> 20);
    }
    buffer_append(out, start, (size_t)(end - start));
    return buffer_status(out, err);
}

/* Finds the row of INSERT ... VALUES (...), if that ends the statement. */
static bool find_tuple(const char *sql, const char **start, const char **end) {
    if (!token_is(token_next(&sql), "insert")) return false;
    Token token;
    while (!token_is(token = token_next(&sql), "values"))
        if (token.kind == TOKEN_END || token_is(token, "select") || token_is(token, "from"))
            return false;
    *start = sql;
    for (int depth = 0; (token = token_next(&sql)).kind != TOKEN_END;)
        if (!(depth += token_is(token, "(") - token_is(token, ")"))) break;
    *end = sql;
    Token after = token_next(&sql);
    return token_is(token, ")") && (after.kind == TOKEN_END || token_is(after, ";"));
}

Status parameters_bind(const char *sql, const json_t *rows, size_t *next, Buffer *out, Error *err) {
    const char *start, *end;
    if (!json_array_size(rows) || !find_tuple(sql, &start, &end))
        return bind_part(sql, strchr(sql, '\0'), json_array_get(rows, (*next)++), out, err);
    /* As one statement, the rows are stored together or not at all. */
    buffer_append(out, sql, (size_t)(start - sql));
    for (const char *comma = ""; *next < json_array_size(rows); comma = ",") {
        buffer_puts(out, comma);
        TRY(bind_part(start, end, json_array_get(rows, (*next)++), out, err));
    }
    return ST_OK;
}

/* NULL for a value that is written as it prints, and "" for one that cannot be a parameter. */
static const char *cast_of(const Column *column, Arena *arena) {
    switch (column->kind) {
    case COLUMN_BOOL:
    case COLUMN_INT:
    case COLUMN_UINT:
    case COLUMN_TEXT: return NULL;
    case COLUMN_FLOAT: return column->width == 8 ? "DOUBLE" : column->width == 4 ? "FLOAT" : "";
    case COLUMN_DECIMAL: {
        if (column->width != 16 || column->scale < 0 || column->scale > 38) return "";
        const char *type = arena_printf(arena, "DECIMAL(%d, %d)", column->precision, column->scale);
        return type ? type : "";
    }
    case COLUMN_DATE: return column->width == 4 ? "DATE" : "";
    case COLUMN_TIME: return "TIME";
    case COLUMN_TIMESTAMP:
        return column->zone ? "TIMESTAMPTZ" : column->scale > 6 ? "TIMESTAMP_NS" : "TIMESTAMP";
    case COLUMN_BLOB: return "BLOB";
    default: return "";
    }
}

static Status write_literal(Cell cell, const char *cast, Buffer *scratch, Buffer *out, Error *err) {
    if (cell_is_null(cell)) {
        buffer_puts(out, "NULL");
        return ST_OK;
    }
    if (cast && !*cast) return error_set(err, ST_UNSUPPORTED, "its type is not supported");
    Bytes text = cell_text(cell, scratch);
    int size = (int)text.size;
    const char *bytes = (const char *)text.data;
    if (cell.column->kind == COLUMN_TEXT) {
        if (memchr(bytes, '\0', text.size)) return error_set(err, ST_INVALID, "it holds a NUL");
        scratch->size = 0;
        buffer_append(scratch, bytes, text.size);
        buffer_quote(out, '\'', buffer_text(scratch));
    } else if (cell.column->kind == COLUMN_BLOB) {
        buffer_printf(out, "unhex('%.*s')", size, bytes);
    } else if (cast) {
        buffer_printf(out, "CAST('%.*s' AS %s)", size, bytes, cast);
    } else {
        buffer_printf(out, "(%.*s)", size, bytes);
    }
    return buffer_status(scratch, err);
}

static Status add_column(const IpcFeed *feed, size_t index, Arena *arena, json_t *rows,
                         Error *err) {
    const ArrowSchema *field = feed->root.schema.children[index];
    const ArrowArray *array = feed->rows.children[index];
    Column column;
    if (field->dictionary || field->n_children)
        return error_set(err, ST_UNSUPPORTED, "its type is not supported");
    TRY(column_parse(field, arena, &column, err));
    const char *cast = cast_of(&column, arena);
    Buffer scratch = {0}, literal = {0};
    size_t first = json_array_size(rows) - (size_t)array->length;
    Status st = ST_OK;
    for (Cell cell = {&column, array, 0}; !st && cell.at < array->length; cell.at++) {
        literal.size = 0;
        st = write_literal(cell, cast, &scratch, &literal, err);
        if (!st && (json_array_append_new(json_array_get(rows, first + (size_t)cell.at),
                                          json_string(buffer_text(&literal))) ||
                    literal.failed))
            st = error_nomem(err);
    }
    buffer_free(&scratch);
    buffer_free(&literal);
    return st;
}

static Status add_batch(const IpcFeed *feed, size_t count, Arena *arena, json_t *rows, Error *err) {
    if (!feed->rows.length) return ST_OK;
    if ((size_t)feed->rows.n_children != count)
        return error_set(err, ST_INVALID, "the statement has %zu parameters, but %" PRId64 " came",
                         count, feed->rows.n_children);
    if ((json_array_size(rows) + (size_t)feed->rows.length) * count > MOST_VALUES)
        return error_set(err, ST_LIMIT, "more than %d values of parameters", MOST_VALUES);
    for (int64_t i = 0; i < feed->rows.length; i++)
        if (json_array_append_new(rows, json_array())) return error_nomem(err);
    for (size_t i = 0; i < count; i++)
        TRY_IN(add_column(feed, i, arena, rows, err), err, "parameter %zu", i + 1);
    return ST_OK;
}

static Status read_messages(Rpc *rpc, IpcFeed *feed, size_t count, json_t *rows, Error *err) {
    Cursor stream;
    TRY(rpc_receive_all(rpc, &stream, err));
    while (stream.left) {
        Bytes message;
        bool has_rows = false;
        TRY(grpc_take_message(&stream, MOST_RECEIVED_BYTES, &message, err));
        if (!message.data) return error_set(err, ST_CORRUPT, "a message is cut short");
        TRY(flight_feed(feed, message, &has_rows, err));
        if (has_rows) TRY(add_batch(feed, count, &rpc->request.arena, rows, err));
    }
    return ST_OK;
}

Status parameters_receive(Rpc *rpc, size_t count, json_t **out, Error *err) {
    IpcFeed feed = {0};
    Status st =
        (*out = json_array()) ? read_messages(rpc, &feed, count, *out, err) : error_nomem(err);
    ipc_feed_free(&feed);
    return st;
}

/* Parameters become literals, so that a prepared statement prunes files as any other does. */
#include <inttypes.h>
#include <stdlib.h>

#include "engine/token.h"
#include "query/output/text.h"
#include "server/flight/service.h"
#include "wire/ipc_feed.h"

enum { MOST_PARAMETERS = 65535, MOST_VALUES = 1 << 20, MOST_BOUND_BYTES = 16 << 20 };
/* Lists and dictionaries let a small message stand for much more. */
enum { MOST_LITERAL_BYTES = 128 << 20 };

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

/* The type that a value is cast to from its text; NULL if it has none. */
static const char *cast_of(const Column *column) {
    switch (column->kind) {
    case COLUMN_FLOAT: return column->width == 8 ? "DOUBLE" : column->width == 4 ? "FLOAT" : NULL;
    case COLUMN_DECIMAL:
        return column->width == 16 && column->scale >= 0 && column->scale <= 38 ? "DECIMAL" : NULL;
    case COLUMN_DATE: return column->width == 4 ? "DATE" : NULL;
    case COLUMN_TIME: return "TIME";
    case COLUMN_TIMESTAMP:
        return column->zone ? "TIMESTAMPTZ" : column->scale > 6 ? "TIMESTAMP_NS" : "TIMESTAMP";
    default: return NULL;
    }
}

static Status write_scalar(Cell cell, Buffer *scratch, Buffer *out, Error *err) {
    const Column *column = cell.column;
    const char *cast = cast_of(column);
    bool is_bare = column->kind <= COLUMN_UINT;
    if (!cast && !is_bare && column->kind != COLUMN_TEXT && column->kind != COLUMN_BLOB)
        return error_set(err, ST_UNSUPPORTED, "its type is not supported");
    Bytes text = cell_text(cell, scratch);
    int size = (int)text.size;
    const char *bytes = (const char *)text.data;
    if (column->kind == COLUMN_TEXT) {
        if (memchr(bytes, '\0', text.size)) return error_set(err, ST_INVALID, "it holds a NUL");
        scratch->size = 0;
        buffer_append(scratch, bytes, text.size);
        buffer_quote(out, '\'', buffer_text(scratch));
    } else if (column->kind == COLUMN_DECIMAL) {
        buffer_printf(out, "CAST('%.*s' AS %s(%d, %d))", size, bytes, cast, column->precision,
                      column->scale);
    } else if (cast) {
        buffer_printf(out, "CAST('%.*s' AS %s)", size, bytes, cast);
    } else {
        buffer_printf(out, is_bare ? "(%.*s)" : "unhex('%.*s')", size, bytes);
    }
    return buffer_status(scratch, err);
}

/* Rows of literals, as they are received. */
typedef struct {
    json_t *rows;
    size_t count, bytes; /* of the statement's parameters; of the literals so far */
    Buffer scratch, literal;
} Receiver;

static Status write_literal(Receiver *receiver, Cell cell, Error *err) {
    Buffer *out = &receiver->literal;
    TRY(buffer_status(out, err));
    if (receiver->bytes + out->size > MOST_LITERAL_BYTES)
        return error_set(err, ST_LIMIT, "the values take more than %d MiB",
                         MOST_LITERAL_BYTES >> 20);
    if (cell_is_null(cell)) {
        buffer_puts(out, "NULL");
        return ST_OK;
    }
    if (cell.column->kind == COLUMN_ENUM) {
        const ArrowArray *values = cell.array->dictionary;
        int64_t at = values->offset + (int64_t)cell_bits(cell);
        return write_literal(receiver, (Cell){cell.column->children, values, at}, err);
    }
    if (cell.column->kind != COLUMN_LIST) return write_scalar(cell, &receiver->scratch, out, err);
    int64_t start, end;
    cell_range(cell, &start, &end);
    buffer_puts(out, "[");
    for (int64_t i = start; i < end; i++) {
        buffer_puts(out, i > start ? "," : "");
        TRY(write_literal(receiver, cell_child(cell, 0, i), err));
    }
    buffer_puts(out, "]");
    return ST_OK;
}

/* What stands around the count of a duration, by the letter of its unit. */
static const char *const *duration_wrapping(const char *format) {
    static const char *const wrappings[][3] = {{"tDs", "to_seconds(", ")"},
                                               {"tDm", "to_milliseconds(", ")"},
                                               {"tDu", "to_microseconds(", ")"},
                                               {"tDn", "to_microseconds(", " // 1000)"}};
    for (size_t i = 0; i < COUNT_OF(wrappings); i++)
        if (!strcmp(format, wrappings[i][0])) return wrappings[i] + 1;
    return NULL;
}

static Status add_column(Receiver *receiver, ArrowSchema field, const ArrowArray *array,
                         Arena *arena, Error *err) {
    const char *const *wrapping = duration_wrapping(field.format);
    if (wrapping) field.format = "l";
    Column column;
    TRY(column_parse(&field, arena, &column, err));
    Buffer *literal = &receiver->literal;
    size_t first = json_array_size(receiver->rows) - (size_t)array->length;
    for (Cell cell = {&column, array, 0}; cell.at < array->length; cell.at++) {
        literal->size = 0;
        if (wrapping) buffer_puts(literal, wrapping[0]);
        TRY(write_literal(receiver, cell, err));
        if (wrapping) buffer_puts(literal, wrapping[1]);
        receiver->bytes += literal->size;
        if (json_array_append_new(json_array_get(receiver->rows, first + (size_t)cell.at),
                                  json_string(buffer_text(literal))) ||
            literal->failed)
            return error_nomem(err);
    }
    return ST_OK;
}

static Status add_batch(Receiver *receiver, const IpcFeed *feed, Arena *arena, Error *err) {
    size_t count = receiver->count;
    if (!feed->rows.length) return ST_OK;
    if ((size_t)feed->rows.n_children != count)
        return error_set(err, ST_INVALID, "the statement has %zu parameters, but %" PRId64 " came",
                         count, feed->rows.n_children);
    if ((json_array_size(receiver->rows) + (size_t)feed->rows.length) * count > MOST_VALUES)
        return error_set(err, ST_LIMIT, "more than %d values of parameters", MOST_VALUES);
    for (int64_t i = 0; i < feed->rows.length; i++)
        if (json_array_append_new(receiver->rows, json_array())) return error_nomem(err);
    for (size_t i = 0; i < count; i++)
        TRY_IN(add_column(receiver, *feed->root.schema.children[i], feed->rows.children[i], arena,
                          err),
               err, "parameter %zu", i + 1);
    return ST_OK;
}

static Status read_messages(Rpc *rpc, IpcFeed *feed, Receiver *receiver, Error *err) {
    Cursor stream;
    TRY(rpc_receive_all(rpc, &stream, err));
    while (stream.left) {
        Bytes message;
        bool has_rows = false;
        TRY(grpc_take_message(&stream, MOST_RECEIVED_BYTES, &message, err));
        if (!message.data) return error_set(err, ST_CORRUPT, "a message is cut short");
        TRY(flight_feed(feed, message, &has_rows, err));
        if (has_rows) TRY(add_batch(receiver, feed, &rpc->request.arena, err));
    }
    return ST_OK;
}

Status parameters_receive(Rpc *rpc, size_t count, json_t **out, Error *err) {
    IpcFeed feed = {0};
    Receiver receiver = {json_array(), .count = count};
    Status st = receiver.rows ? read_messages(rpc, &feed, &receiver, err) : error_nomem(err);
    *out = !st && feed.root.schema.n_children ? json_incref(receiver.rows) : NULL;
    json_decref(receiver.rows);
    buffer_free(&receiver.scratch);
    buffer_free(&receiver.literal);
    ipc_feed_free(&feed);
    return st;
}

/* A table on another Pharos or on a Beacon, or a whole statement that runs there. */
#include <ctype.h>
#include <stdlib.h>

#include "remote/flight_channel.h"

typedef struct {
    ForeignTable table;
    FlightServer server;
    IpcFeed schema;
    bool is_pharos;
    _Atomic(Channel *) spare; /* the one that described it, until a stream takes it */
    bool is_asked;            /* the spare one has only to read the statement's answer */
} FlightTable;

typedef struct {
    const FlightTable *table;
    const size_t *columns;
    size_t count;
    Channel *channel;
} FlightStream;

/* Pharos also takes text that looks like a time for one, unless it comes from a function. */
static bool write_text(const FlightTable *table, const char *text, Buffer *sql) {
    bool is_wrapped = table->is_pharos && isdigit((unsigned char)*text) && strchr(text, '-');
    buffer_puts(sql, is_wrapped ? "concat(" : "");
    buffer_quote(sql, '\'', text);
    buffer_puts(sql, is_wrapped ? ")" : "");
    return table->is_pharos || !strchr(text, '\\');
}

/* Beacon orders floats by their bits: -0 is below 0, and a NaN may be below everything. */
static bool write_real(const FlightTable *table, const ForeignTest *test, Buffer *sql) {
    const ForeignColumn *column = &table->table.columns[test->column];
    buffer_printf(sql, "CAST('%s' AS DOUBLE)", test->value);
    if (table->is_pharos || column->field.type.tag != ARROW_FLOAT) return true;
    if (*test->comparison == '>') buffer_printf(sql, " OR isnan(%s)", column->compared);
    return strtod(test->value, NULL) != 0;
}

/* Beacon reads a fraction as a float, and a time in nanoseconds that it may cut to the column's
 * unit. */
static bool write_value(const ForeignTable *base, const ForeignTest *test, Buffer *sql) {
    enum { SAFE_DIGITS = 18 };
    const FlightTable *table = (const FlightTable *)base;
    const char *value = test->value;
    switch (test->kind) {
    case FOREIGN_TEXT: return write_text(table, value, sql);
    case FOREIGN_REAL: return write_real(table, test, sql);
    case FOREIGN_BOOLEAN: buffer_puts(sql, value); return true;
    case FOREIGN_EXACT:
        buffer_puts(sql, value);
        return strlen(value) <= SAFE_DIGITS && (table->is_pharos || !strchr(value, '.'));
    case FOREIGN_DATE: buffer_printf(sql, "DATE '%s'", value); return true;
    case FOREIGN_TIMESTAMP: buffer_printf(sql, "TIMESTAMP '%s'", value); break;
    case FOREIGN_TIMESTAMP_TZ: buffer_printf(sql, "CAST('%s+00:00' AS TIMESTAMPTZ)", value); break;
    }
    return table->is_pharos ||
           (strcmp(value, "1678") > 0 && strcmp(value, "2262") < 0 && strstr(value, ".000000"));
}

static const IpcField *values_of(const IpcField *field) {
    return field->schema.dictionary ? ipc_field(field->schema.dictionary) : field;
}

static ArrowTag family_of(const IpcField *field) {
    ArrowTag tag = field->type.tag;
    if (tag == ARROW_LARGE_UTF8 || tag == ARROW_UTF8_VIEW) return ARROW_UTF8;
    return tag == ARROW_LARGE_BINARY || tag == ARROW_BINARY_VIEW ? ARROW_BINARY : tag;
}

/* A server may announce one layout of text and send another. */
static bool has_same_type(const IpcField *a, const IpcField *b) {
    a = values_of(a);
    b = values_of(b);
    if (family_of(a) == ARROW_UTF8 || family_of(a) == ARROW_BINARY)
        return family_of(a) == family_of(b);
    bool is_same =
        !strcmp(a->schema.format, b->schema.format) && a->schema.n_children == b->schema.n_children;
    for (int64_t i = 0; is_same && i < a->schema.n_children; i++)
        is_same = has_same_type(ipc_child(a, i), ipc_child(b, i));
    return is_same;
}

static Status check_columns(const FlightStream *stream, const IpcField *sent, Error *err) {
    if (stream->count && (size_t)sent->schema.n_children != stream->count)
        return error_set(err, ST_IO, "it sent other columns than were asked for");
    for (size_t i = 0; i < stream->count; i++) {
        const IpcField *field = &stream->table->table.columns[stream->columns[i]].field;
        if (!has_same_type(field, ipc_child(sent, (int64_t)i)))
            return error_set(err, ST_IO, "column %s came with another type than it announced",
                             field->schema.name);
    }
    return ST_OK;
}

static Status start(ForeignTable *base, const char *sql, const size_t *columns, size_t count,
                    void **out, Error *err) {
    FlightTable *table = (FlightTable *)base;
    FlightStream *stream = *out = malloc(sizeof *stream);
    if (!stream) return error_nomem(err);
    *stream = (FlightStream){table, columns, count, atomic_exchange(&table->spare, NULL)};
    if (stream->channel && table->is_asked) return ST_OK;
    if (stream->channel) {
        Status st = channel_ask(stream->channel, sql, err);
        /* It may have been closed as idle while the other side of a join was read. */
        if (st != ST_IO || strstr(err->text, "no answer")) return st;
        channel_close(stream->channel);
    }
    TRY(channel_open(&table->server, &stream->channel, err));
    return channel_ask(stream->channel, sql, err);
}

static Status next(void *state, ForeignBatch *out, Error *err) {
    FlightStream *stream = state;
    const IpcFeed *feed = &stream->channel->feed;
    bool has_rows;
    TRY(channel_next(stream->channel, &has_rows, err));
    if (!has_rows) return ST_OK;
    *out = (ForeignBatch){&feed->rows, &feed->root};
    return check_columns(stream, &feed->root, err);
}

static void stop(void *state) {
    channel_close(((FlightStream *)state)->channel);
    free(state);
}

static void close_table(ForeignTable *base) {
    FlightTable *table = (FlightTable *)base;
    channel_close(table->spare);
    ipc_feed_free(&table->schema);
    flight_server_free(&table->server);
    free(table);
}

/* Frees the buffer; NULL when out of memory. */
static const char *keep(FlightTable *table, Buffer *text) {
    const char *copy = text->failed ? NULL : arena_strdup(&table->server.arena, buffer_text(text));
    buffer_free(text);
    return copy;
}

/* Whether its values are here what they are there. Zoned nanoseconds become microseconds. */
static bool is_comparable(const IpcField *field) {
    enum { NANOSECONDS = 3 };
    const ArrowType *type = &field->type;
    if (type->tag == ARROW_TIMESTAMP) return !*type->rest || type->fields[0] != NANOSECONDS;
    return type->tag != ARROW_NULL && type->tag != ARROW_UNION && type->tag != ARROW_RUN_END;
}

/* What Pharos sends as text may be an enum or a UUID, which compare otherwise. */
static Status list_columns(FlightTable *table, Error *err) {
    size_t count = (size_t)table->schema.root.schema.n_children;
    ForeignColumn *columns = ARENA_NEW(&table->server.arena, ForeignColumn, count);
    if (!columns) return error_nomem(err);
    for (size_t i = 0; i < count; i++) {
        const IpcField *field = ipc_child(&table->schema.root, (int64_t)i);
        Buffer name = {0};
        buffer_quote(&name, '"', field->schema.name);
        columns[i] = (ForeignColumn){*field, .selected = keep(table, &name)};
        if (!columns[i].selected) return error_nomem(err);
        if (table->is_pharos && family_of(values_of(field)) == ARROW_UTF8)
            columns[i].compared =
                arena_printf(&table->server.arena, "CAST(%s AS VARCHAR)", columns[i].selected);
        else if (is_comparable(values_of(field)))
            columns[i].compared = columns[i].selected;
    }
    table->table.columns = columns;
    table->table.column_count = count;
    return ST_OK;
}

void flight_write_name(const char *path, Buffer *sql) {
    buffer_puts(sql, "\"");
    for (; *path; path++)
        buffer_printf(sql, *path == '.' ? "\".\"" : *path == '"' ? "\"\"" : "%c", *path);
    buffer_puts(sql, "\"");
}

static Status describe(FlightTable *table, const Remote *remote, Error *err) {
    if (!remote->from && !*table->server.path)
        return error_set(err, ST_INVALID, "expected a LOCATION like 'beacon://host:port/table'");
    Buffer from = {0};
    if (remote->from)
        buffer_puts(&from, remote->from);
    else
        flight_write_name(table->server.path, &from);
    const char *sql = table->table.from = keep(table, &from);
    if (sql && !remote->is_statement)
        sql = arena_printf(&table->server.arena, "SELECT * FROM %s LIMIT 0", sql);
    if (!sql) return error_nomem(err);
    Channel *channel;
    bool is_spent;
    Status st = channel_open(&table->server, &channel, err);
    table->spare = channel;
    TRY(st);
    TRY(channel_ask(channel, sql, err));
    TRY(channel_describe(channel, &table->schema, &is_spent, err));
    table->is_asked = remote->is_statement && !is_spent;
    table->is_pharos = grpc_is_pharos(channel->client);
    return list_columns(table, err);
}

Status flight_open(const Remote *remote, ForeignTable **out, Error *err) {
    static const ForeignDriver driver = {write_value, start, next, stop, close_table};
    FlightTable *table = calloc(1, sizeof *table);
    if (!table) return error_nomem(err);
    table->table = (ForeignTable){&driver, .is_statement = remote->is_statement};
    const GrpcTarget *target = &table->server.target;
    Status st = flight_server_parse(remote, &table->server, err);
    const char *label = table->table.label =
        st ? NULL
           : arena_printf(&table->server.arena, "remote %s (%s:%s)", remote->name, target->host,
                          target->port);
    if (!st) st = label ? describe(table, remote, err) : error_nomem(err);
    if (st) {
        error_prefix(err, "%s", label ? label : remote->name);
        close_table(&table->table);
    }
    *out = st ? NULL : &table->table;
    return st;
}

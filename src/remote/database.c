#include "remote/database.h"

#include <stdlib.h>
#include <strings.h>

#include "base/machine.h"
#include "remote/feed.h"
#include "remote/login.h"

/* PostgreSQL gives a quotient below 1 this many decimals. */
enum { UNLIMITED_SCALE = 20 };
enum { USUAL_CONNECTIONS = 4 };

void database_release(Database *database) {
    if (--database->references) return;
    if (database->idle_connection) database->kind->disconnect(database->idle_connection);
    json_decref(database->options);
    arena_free(&database->arena);
    free(database);
}

const char *database_quote(Database *database, const char *before, char quote, const char *name,
                           const char *after) {
    Buffer text = {0};
    buffer_puts(&text, before);
    buffer_quote(&text, quote, name);
    buffer_puts(&text, after);
    const char *quoted = arena_strdup(&database->arena, buffer_text(&text));
    if (text.failed) quoted = NULL;
    buffer_free(&text);
    return quoted;
}

Status database_name_table(Database *database, char quote, Error *err) {
    const char *schema =
        database->schema ? database_quote(database, "", quote, database->schema, ".") : "";
    if (schema) database->table.from = database_quote(database, schema, quote, database->name, "");
    return database->table.from ? ST_OK : error_nomem(err);
}

const char *database_decimal_format(Database *database, int precision, int scale) {
    if (database->decimals) return database->decimals == DECIMALS_DOUBLE ? "g" : "u";
    int whole = precision ? MAX(precision - scale, 0) : DECIMAL_DIGITS;
    scale = precision ? MAX(scale, 0) : UNLIMITED_SCALE;
    return arena_printf(&database->arena, "d:%d,%d", MIN(whole + scale, DECIMAL_DIGITS),
                        MIN(scale, DECIMAL_DIGITS));
}

Status database_add_column(Database *database, const char *name, const char *format,
                           const char *selected, int type, ForeignColumn **out, Error *err) {
    Arena *arena = &database->arena;
    size_t count = database->table.column_count;
    ForeignColumn *columns =
        arena_grow(arena, (ForeignColumn *)database->table.columns, count, sizeof *columns);
    database->types = arena_grow(arena, database->types, count, sizeof *database->types);
    name = arena_strdup(arena, name);
    if (!columns || !database->types || !name || !format || !selected) return error_nomem(err);
    columns[count] = (ForeignColumn){foreign_field(name, format), selected, .compared = selected};
    database->types[count] = type;
    database->table.columns = columns;
    *out = &columns[database->table.column_count++];
    return ST_OK;
}

/* One name of a location, bare or in quotes. NULL if it is empty or its quotes do not close. */
static const char *take_name(const char **at, Arena *arena) {
    const char *from = *at;
    char *name = arena_zero(arena, strlen(from) + 1, 1), *to = name, quote = *from;
    if (!name) return NULL;
    if (quote != '"' && quote != '`') {
        while (*from && *from != '.') *to++ = *from++;
    } else {
        for (from++; *from != quote || *++from == quote; *to++ = *from++)
            if (!*from) return NULL;
    }
    *at = from;
    return *name ? name : NULL;
}

static Status parse_location(Database *database, const char *location, Error *err) {
    const char *at = location;
    database->name = take_name(&at, &database->arena);
    if (database->name && *at == '.') {
        at++;
        database->schema = database->name;
        database->name = take_name(&at, &database->arena);
    }
    if (database->name && !*at) return ST_OK;
    return error_set(err, ST_INVALID,
                     "LOCATION must be 'table' or 'schema.table', with double quotes around a name "
                     "that has a dot");
}

static Status parse_options(Database *database, Error *err) {
    const char *decimals = database_option(database, "decimals");
    if (decimals && !words_have("exact double text", decimals))
        return error_set(err, ST_INVALID, "option decimals: expected exact, double or text");
    if (decimals && strcasecmp(decimals, "exact") != 0)
        database->decimals = strcasecmp(decimals, "text") ? DECIMALS_DOUBLE : DECIMALS_TEXT;
    database->connections = (unsigned)MIN(cpu_count(), USUAL_CONNECTIONS);
    return login_number(database->options, "connections", MOST_READERS, &database->connections,
                        err);
}

static Status configure(Database *database, const Remote *remote, Error *err) {
    if (!(database->options = json_deep_copy(remote->options))) return error_nomem(err);
    TRY(parse_location(database, remote->location, err));
    TRY(parse_options(database, err));
    TRY(login_complete(database->options, database->kind->port, err));
    database->table.label =
        database->kind->port
            ? arena_printf(&database->arena, "%s at %s:%s", remote->name,
                           database_option(database, "host"), database_option(database, "port"))
            : arena_printf(&database->arena, "%s through ODBC", remote->name);
    return database->table.label ? ST_OK : error_nomem(err);
}

static Status describe(RowReader *reader, Error *err) {
    return reader->database->kind->describe(reader->database, reader->connection, err);
}

static Status await_description(Database *database, Error *err) {
    void *feed = NULL;
    ForeignBatch none;
    Status st = feed_start(database, describe, "", NULL, 0, &feed, err);
    if (!st) st = feed_next(feed, &none, err);
    if (feed) feed_stop(feed);
    return st;
}

static bool write_value(const ForeignTable *table, const ForeignTest *test, Buffer *sql) {
    const Database *database = (const Database *)table;
    return database->kind->write_value(database, test, sql);
}

static Status start(ForeignTable *table, const char *sql, const size_t *columns, size_t count,
                    void **stream, Error *err) {
    Database *database = (Database *)table;
    return feed_start(database, database->kind->read, sql, columns, count, stream, err);
}

static void close_table(ForeignTable *table) {
    database_release((Database *)table);
}

Status database_open(const DatabaseKind *kind, const Remote *remote, ForeignTable **out,
                     Error *err) {
    static const ForeignDriver driver = {write_value, start, feed_next, feed_stop, close_table};
    Database *database = malloc(sizeof *database);
    if (!database) return error_nomem(err);
    *database = (Database){.table.driver = &driver,
                           .kind = kind,
                           .timeout_secs = (unsigned)remote->settings->remote_timeout_secs,
                           .access = remote->access,
                           .references = 1};
    Status st = configure(database, remote, err);
    if (!st) st = await_description(database, err);
    *out = st ? NULL : &database->table;
    if (!st) return ST_OK;
    error_prefix(err, "%s", database->table.label ? database->table.label : remote->name);
    database_release(database);
    return st; // NOLINT(clang-analyzer-unix.Malloc): a reader that is stuck frees it later
}

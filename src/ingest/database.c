#include "ingest/database.h"

#include <stdlib.h>

#include "query/output/digits.h"

Database *database_create(const Driver *driver, Lake *lake, json_t *options) {
    Database *database = malloc(sizeof *database);
    if (database)
        *database =
            (Database){driver, lake, json_incref(options), .lock = PTHREAD_MUTEX_INITIALIZER};
    return database;
}

static void link_close(Link *link) {
    if (link->state) link->driver->close(link);
    arena_free(&link->arena);
    free(link);
}

static Link *take_idle(Database *database) {
    pthread_mutex_lock(&database->lock);
    Link *link = database->idle;
    if (link) database->idle = link->next;
    pthread_mutex_unlock(&database->lock);
    return link;
}

void database_close_idle(Database *database) {
    for (Link *link; (link = take_idle(database));) link_close(link);
}

void database_destroy(Database *database) {
    if (!database) return;
    database_close_idle(database);
    json_decref(database->options);
    free(database);
}

/* Under the lock, since two that make the ledger at once conflict. */
static Status link_open(Database *database, Link **out, Error *err) {
    Link *link = *out = calloc(1, sizeof *link);
    if (!link) return error_nomem(err);
    *link = (Link){database, database->driver, .name = ""};
    Status st = link->driver->open(link, err);
    pthread_mutex_lock(&database->lock);
    if (!st)
        st = link_run(link, NULL, err,
                      "CREATE TABLE IF NOT EXISTS %s (journal BIGINT, name TEXT, loaded BIGINT, "
                      "row_count BIGINT%s)",
                      link->driver->ledger,
                      link->driver == &driver_embedded ? "" : ", UNIQUE (name, journal)");
    pthread_mutex_unlock(&database->lock);
    if (st) link_close(link);
    return st ? ST_IO : ST_OK;
}

Status link_borrow(Database *database, const char *name, Link **out, Error *err) {
    Link *link;
    /* A server may have restarted while its connections were idle. */
    while ((link = take_idle(database)) && database->driver == &driver_postgres &&
           link_run(link, NULL, err, "SELECT"))
        link_close(link);
    if (!link) TRY(link_open(database, &link, err));
    link->name = name;
    link->table = strchr(name, '.') + 1;
    bool is_embedded = link->driver == &driver_embedded;
    link->sql_name = arena_printf(&link->arena, "%s%s", is_embedded ? "beacon.public." : "",
                                  link_quote(link, '"', is_embedded ? name : link->table));
    *out = link;
    if (link->sql_name) return ST_OK;
    link_close(link);
    return error_nomem(err);
}

Status link_return(Link *link, Status outcome) {
    Database *database = link->database;
    if (outcome) {
        link_close(link);
        return outcome;
    }
    arena_reset(&link->arena);
    pthread_mutex_lock(&database->lock);
    link->next = database->idle;
    database->idle = link;
    pthread_mutex_unlock(&database->lock);
    return ST_OK;
}

Status link_run(Link *link, json_t **rows, Error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *sql = arena_vprintf(&link->arena, format, arguments);
    va_end(arguments);
    if (rows) *rows = NULL;
    return sql ? link->driver->run(link, sql, rows, err) : error_nomem(err);
}

static const char *keep_text(Link *link, Buffer *text) {
    const char *kept = text->failed ? NULL : arena_strdup(&link->arena, buffer_text(text));
    buffer_free(text);
    return kept ? kept : "\"";
}

const char *link_quote(Link *link, char quote, const char *text) {
    Buffer quoted = {0};
    buffer_quote(&quoted, quote, text);
    return keep_text(link, &quoted);
}

const char *link_column_list(Link *link, const Slice *layout) {
    Buffer list = {0};
    for (size_t i = 0; i < layout->column_count; i++) {
        if (i) buffer_puts(&list, ", ");
        buffer_quote(&list, '"', layout->columns[i].name);
    }
    return keep_text(link, &list);
}

Status link_end_plainly(Link *link, Status outcome, Error *err) {
    if (!outcome) return link_run(link, NULL, err, "COMMIT");
    (void)link_run(link, NULL, &(Error){""}, "ROLLBACK");
    return outcome;
}

int64_t cell_integer(const json_t *cell) {
    return json_is_string(cell) ? strtoll(json_string_value(cell), NULL, 10)
                                : json_integer_value(cell);
}

const char *time_text(int64_t micros, char out[TIME_ROOM]) {
    char *end = put_timestamp(out, micros, 6), *clock = memchr(out, 'T', (size_t)(end - out));
    *clock = ' ';
    stpcpy(end, &".000000"[end - clock - (ptrdiff_t)strlen(" 00:00:00")]);
    return out;
}

/* The embedded store: managed tables of the catalog, whose records are named "database.table". */
#include <stdlib.h>

#include "ingest/database.h"

typedef struct {
    Access access;
    Session *session;
    Change change;
    bool has_created;
} Embedded;

/* The engine's messages begin with their kind. */
static Status classify(Status status, const Error *err) {
    if (!status) return ST_OK;
    bool is_refusal = words_have_part("Binder Catalog Constraint Conversion Dependency Invalid",
                                      err->text, strcspn(err->text, " "));
    return is_refusal && !strstr(err->text, "invalidated") ? ST_INVALID : ST_IO;
}

static Status open_embedded(Link *link, Error *err) {
    Embedded *embedded = link->state = calloc(1, sizeof *embedded);
    return embedded ? session_open(link->database->lake->engine, &embedded->access,
                                   &embedded->session, err)
                    : error_nomem(err);
}

static void close_embedded(Link *link) {
    session_close(((Embedded *)link->state)->session);
    free(link->state);
}

static Status run(Link *link, const char *sql, json_t **rows, Error *err) {
    TRY(classify(session_execute(((Embedded *)link->state)->session, sql, NULL, 0, rows, err),
                 err));
    return rows && json_array_insert_new(*rows, 0, json_array()) ? error_nomem(err) : ST_OK;
}

static Status begin(Link *link, Error *err) {
    Embedded *embedded = link->state;
    embedded->has_created = false;
    return change_begin(&embedded->change, link->database->lake->catalog, embedded->session, err)
               ? ST_IO
               : ST_OK;
}

/* The record comes last, since it holds every other change of the catalog back. */
static Status end(Link *link, Status outcome, Error *err) {
    Embedded *embedded = link->state;
    if (!outcome && embedded->has_created) {
        json_t *record =
            json_pack("{s:s,s:s,s:{}}", "name", link->name, "kind", "managed", "indexes");
        outcome =
            record ? classify(change_put(&embedded->change, RECORD_TABLE, link->name, record, err),
                              err)
                   : error_nomem(err);
        json_decref(record);
    }
    Status st = change_end(&embedded->change, outcome, err);
    return outcome ? outcome : classify(st, err);
}

static Status describe(Link *link, json_t **rows, Error *err) {
    json_t *record = catalog_get(link->database->lake->catalog, RECORD_TABLE, link->name);
    bool exists = record;
    json_decref(record);
    *rows = NULL;
    /* It fails only if the table is being dropped, after which the load will make it anew. */
    return exists && link_run(link, rows, err, "DESCRIBE %s", link->sql_name) ? ST_IO : ST_OK;
}

static Status create(Link *link, const char *columns, const Slice *layout, Error *err) {
    (void)layout;
    ((Embedded *)link->state)->has_created = true;
    return link_run(link, NULL, err, "CREATE TABLE %s (%s)", link->sql_name, columns) ? ST_IO
                                                                                      : ST_OK;
}

static Status retype(Link *link, const char *column, FieldType from, FieldType to, Error *err) {
    (void)from;
    return link_run(link, NULL, err, "ALTER TABLE %s ALTER %s TYPE %s", link->sql_name, column,
                    link->driver->types[to]);
}

static Status copy(Link *link, SliceSource *source, const json_t *declared, Error *err) {
    (void)declared;
    Embedded *embedded = link->state;
    return classify(session_append(embedded->session, link->sql_name, source, err), err);
}

const Driver driver_embedded = {
    "embedded",    {NULL, "BOOLEAN", "BIGINT", "DOUBLE", "TIMESTAMP", "JSON", "VARCHAR"},
    NULL,          "beacon.pharos.loaded",
    open_embedded, close_embedded,
    run,           begin,
    end,           describe,
    create,        retype,
    copy};

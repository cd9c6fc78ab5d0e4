/* catalog.h: named JSON records, kept in the database that also holds the managed tables, so that
 * a table and its record commit together. Thread-safe. Reads come from memory. */
#pragma once

#include "catalog/text.h"
#include "engine/engine.h"

typedef struct Catalog Catalog;

typedef enum {
    RECORD_TABLE,
    RECORD_CRAWLER,
    RECORD_USER,
    RECORD_ROLE,
    RECORD_SECRET,
    RECORD_PASSWORD, /* the one that was made for the admin */
    RECORD_ATTACHED, /* another server's catalog */
    RECORD_KINDS,
} RecordKind;

/* Attaches `file` as the database beacon. To write, it makes the file if need be; to read, an
 * absent file is an empty catalog. ST_EXISTS while another process holds it. */
Status catalog_open(Engine *engine, const char *file, bool writes, Catalog **out, Error *err);
/* Accepts NULL. */
void catalog_close(Catalog *catalog);
bool catalog_writes(const Catalog *catalog);

/* The caller releases a record, and never changes it. NULL if there is none. */
json_t *catalog_get(Catalog *catalog, RecordKind kind, const char *name);
/* An array of records, sorted by their member "name". NULL when out of memory. */
json_t *catalog_list(Catalog *catalog, RecordKind kind);

/* One transaction, which takes in whatever else the session runs meanwhile. */
typedef struct {
    Catalog *catalog;
    Session *session;
    json_t *staged;
    bool is_locked;
} Change;

/* Call change_end afterwards, also on failure. */
Status change_begin(Change *change, Catalog *catalog, Session *session, Error *err);
/* Holds other changes back until change_end, so that what is read from now on stays true. */
void change_lock(Change *change);
/* A NULL record removes. One whose member "persistent" is false stays in memory. */
Status change_put(Change *change, RecordKind kind, const char *name, json_t *record, Error *err);
/* Commits if `outcome` is ST_OK, and else rolls back and returns it. */
Status change_end(Change *change, Status outcome, Error *err);

/* ST_NOT_FOUND and ST_EXISTS, with a message that names the record. */
Status record_missing(RecordKind kind, const char *name, Error *err);
Status record_exists(RecordKind kind, const char *name, Error *err);
/* Sorts an array of objects by a member that is text; false when out of memory. */
bool records_sort(json_t *records, const char *key);

/* database.h: where loaded rows lie: the embedded store, PostgreSQL or SQLite. */
#pragma once

#include "ingest/files.h"
#include "ingest/rows.h"
#include "query/internal.h"

typedef struct Link Link;

/* Its functions give ST_INVALID for what would fail again, and ST_IO for what may pass. */
typedef struct {
    const char *name;
    const char *types[FIELD_TYPES];
    const char *row_id_type; /* NULL if the loader must number the rows */
    const char *ledger;      /* the table that says how far each table has been loaded */
    Status (*open)(Link *link, Error *err);
    void (*close)(Link *link);
    /* Rows are arrays, and the first holds the columns' names. `rows` may be NULL. */
    Status (*run)(Link *link, const char *sql, json_t **rows, Error *err);
    /* A transaction that keeps other loads out of the table. Call `end` also on failure. */
    Status (*begin)(Link *link, Error *err);
    Status (*end)(Link *link, Status outcome, Error *err);
    /* As `run`: a name and a type for each column, and none if there is no such table. */
    Status (*describe)(Link *link, json_t **rows, Error *err);
    Status (*create)(Link *link, const char *columns, const Slice *layout, Error *err);
    Status (*retype)(Link *link, const char *quoted_column, FieldType from, FieldType to,
                     Error *err);
    /* `declared` holds each column's type by its name. */
    Status (*copy)(Link *link, SliceSource *source, const json_t *declared, Error *err);
} Driver;

extern const Driver driver_embedded, driver_postgres, driver_sqlite;

/* Thread-safe. */
typedef struct Database {
    const Driver *driver;
    Lake *lake;
    json_t *options; /* as `connect dbms` was given them, with "name" and for SQLite "path" */
    pthread_mutex_t lock;
    Link *idle;
    struct Database *next; /* for its owner */
} Database;

/* A connection, lent to one thread for its work on one table. */
struct Link {
    Database *database;
    const Driver *driver;
    void *state;       /* the driver's */
    const char *name;  /* "database.table" */
    const char *table; /* what follows the dot */
    const char *sql_name;
    Arena arena; /* lasts while it is lent */
    Link *next;
};

/* Shares the options. NULL when out of memory. */
Database *database_create(const Driver *driver, Lake *lake, json_t *options);
void database_close_idle(Database *database);
/* Accepts NULL. */
void database_destroy(Database *database);

/* Borrows the name, which is "database.table". */
Status link_borrow(Database *database, const char *name, Link **out, Error *err);
/* Returns `outcome`. A link that has failed is closed. */
Status link_return(Link *link, Status outcome);
Status link_run(Link *link, json_t **rows, Error *err, const char *format, ...) PRINTF_LIKE(4, 5);
/* In the link's arena. When out of memory it is a lone quote, which fails its statement. */
const char *link_quote(Link *link, char quote, const char *text);
/* The quoted names of the columns, with commas between. */
const char *link_column_list(Link *link, const Slice *layout);
/* COMMIT if `outcome` is ST_OK, and else ROLLBACK. */
Status link_end_plainly(Link *link, Status outcome, Error *err);

/* A cell of the first row after the names. */
static inline json_t *first_cell(const json_t *rows, size_t column) {
    return json_array_get(json_array_get(rows, 1), column);
}

/* 0 for NULL. */
int64_t cell_integer(const json_t *cell);
/* As 2026-03-01 10:00:00.000000, which also sorts as text. */
enum { TIME_ROOM = 64 };
const char *time_text(int64_t micros, char out[TIME_ROOM]);

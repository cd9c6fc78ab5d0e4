/* database.h: a table in a database, whatever its client library. All that talks to the database
 * runs on a reader's thread and may block: the query waits only as long as it wants to. */
#pragma once

#include "engine/tree.h"
#include "remote/cells.h"
#include "remote/remote.h"

typedef struct Database Database;
typedef struct RowReader RowReader;

typedef struct {
    const char *port; /* the usual one; NULL if a driver finds the host */
    /* *connection is to be disconnected unless it is NULL, also on failure. */
    Status (*connect)(const Database *database, void **connection, Error *err);
    /* Shutting it down ends any call that blocks. NULL if the library hides it. */
    int (*socket)(void *connection);
    /* Calls database_name_table, then database_add_column for each column. */
    Status (*describe)(Database *database, void *connection, Error *err);
    /* Passes on all the rows of the reader's statement. */
    Status (*read)(RowReader *reader, Error *err);
    void (*disconnect)(void *connection);
    /* As in ForeignDriver. */
    bool (*write_value)(const Database *database, const ForeignTest *test, Buffer *sql);
} DatabaseKind;

typedef enum { DECIMALS_EXACT, DECIMALS_DOUBLE, DECIMALS_TEXT } Decimals;

/* Only `describe` changes it. It borrows nothing that a reader uses, as one may outlive its query.
 */
struct Database {
    ForeignTable table;
    const DatabaseKind *kind;
    json_t *options;
    const char *schema, *name; /* without quotes; the first may be NULL */
    Decimals decimals;
    unsigned timeout_secs, connections;
    int *types;    /* for each column, in the kind's own numbers */
    int abilities; /* of the server, in the kind's own flags */
    Access *access;
    _Atomic(void *) idle_connection;
    atomic_int references;
    Arena arena;
};

RemoteOpen postgres_open, mysql_open, odbc_open;

Status database_open(const DatabaseKind *kind, const Remote *remote, ForeignTable **out,
                     Error *err);
void database_release(Database *database);

/* NULL if it is absent or empty. */
static inline const char *database_option(const Database *database, const char *key) {
    const char *text = json_text(database->options, key);
    return *text ? text : NULL;
}

/* `before`, the name in quotes, and `after`; NULL when out of memory. */
const char *database_quote(Database *database, const char *before, char quote, const char *name,
                           const char *after);
Status database_name_table(Database *database, char quote, Error *err);
/* The Arrow format for such decimals; a precision of 0 is unlimited. NULL when out of memory. */
const char *database_decimal_format(Database *database, int precision, int scale);
/* Copies the name. Any text that is NULL counts as a lack of memory. The column is at first
 * compared as it is selected. */
Status database_add_column(Database *database, const char *name, const char *format,
                           const char *selected, int type, ForeignColumn **out, Error *err);

static inline bool is_ascii(const char *text) {
    while (*text && !(*text & 0x80)) text++;
    return !*text;
}

/* internal.h: the state behind query.h, for the files that run statements. */
#pragma once

#include <pthread.h>

#include "catalog/password.h"
#include "catalog/rules.h"
#include "catalog/secret.h"
#include "convert/convert.h"
#include "query/browse.h"

#define ANONYMOUS "anonymous"

enum { STATE_FOLDERS = 4 };

struct Lake {
    const Settings *settings;
    bool is_server;
    Arena arena;
    const char *tables, *indexes, *temporary, *ingest; /* absolute folders, which need not exist */
    const char *hidden[STATE_FOLDERS + 1]; /* those of them that lie in a server's root */
    Pool *workers;
    Store *store;
    Index *index; /* NULL if it is turned off */
    Engine *engine;
    SecretKeys keys;
    Gate *gate;

    pthread_mutex_t catalog_lock; /* for opening it, which a server does at its start */
    Catalog *catalog;
    atomic_bool is_beside_server; /* a server turned out to hold the catalog */
    json_t *relayed_secrets;      /* that server's, still sealed */
    struct Relay *relay;
    struct Schedule *schedule;
    const struct Intake *_Atomic intake; /* NULL unless it takes in streams */
};

/* What ingestion, a layer above, does for queries. */
typedef struct Intake {
    /* Loads the acknowledged rows of one table, or with a NULL name makes every table exist. */
    Status (*load)(const struct Intake *intake, const char *table, Error *err);
    /* Runs a command that the relay has received. */
    Status (*command)(const struct Intake *intake, const char *text, Buffer *out, Error *err);
} Intake;

/* A file in the folder of ingestion, which is there unless a server has stopped with all rows
 * loaded. */
#define UNLOADED_MARK "unloaded"

/* Call it before a table's record or rows are read, and never under a change's lock. */
Status lake_load_pending(Lake *lake, const char *table, Error *err);
/* Stops the lake's own threads, which may be using the intake, and forgets it. */
void lake_end_intake(Lake *lake);

struct Query {
    Lake *lake;
    Caller caller;
    Rules rules;
    Access access;
    bool reads_table_files; /* the statement's tables lend their files to a reader */
    Session *session;
    Result *result;
    const char *sql; /* as the user wrote it */
    Arena arena;
    json_t *kept;                   /* released on close */
    const json_t *defining;         /* a table or view whose definition is being read */
    bool has_other_root;            /* it is relayed from a command line with other datasets */
    bool only_describes;            /* its answer is bound, and not run */
    bool lists_columns;             /* information_schema.columns is being made */
    const struct Remote *delegated; /* a statement that runs on another server, */
    struct ForeignTable *opened;    /* and its table until the engine takes that */
    ConvertProgress converting;
    IndexProgress indexing;
    atomic_bool is_indexing;
    atomic_int relay_socket; /* or -1 */
    size_t relays;           /* statements handed to the server */
};

/* Opens the catalog if need be. It lasts until a call that `writes` follows one that did not. */
Status lake_catalog(Lake *lake, bool writes, Catalog **out, Error *err);
/* Makes and prints the admin's password, if there is none yet. */
Status lake_provide_password(Lake *lake, Error *err);

/* What follows the folder in a path that lies in it, or else NULL. */
const char *path_within(const char *folder, const char *path);

/* Takes a value, which may be NULL, and lends it until query_close. */
json_t *query_keep(Query *query, json_t *value);
/* Both lend until query_close. A record that does not exist is NULL. */
Status query_record(Query *query, RecordKind kind, const char *name, json_t **out, Error *err);
Status query_records(Query *query, RecordKind kind, json_t **out, Error *err);
/* Call change_end afterwards, but only on success. */
Status query_change(Query *query, Change *out, Error *err);
Status query_require_admin(const Query *query, const char *what, Error *err);
/* Whether the caller's own rules let them read a path. */
bool query_may_name(const Query *query, const char *path);

/* Starts SQL in the engine's dialect as the query's result, and frees the buffer. */
Status query_answer(Query *query, Buffer *sql, Error *err);

/* What a query reads: the names of tables, and the paths that it gives to table functions. */
typedef struct {
    json_t *tables, *paths;
} Reads;

/* Authorizes a query and appends it in the engine's dialect, with each table in its place as a
 * subquery. `reads` may be NULL; its arrays last until query_close. */
Status translate_query(Query *query, const char *sql, Buffer *out, Reads *reads, Error *err);
/* The same for a query whose rows go to the caller, so that another server may run all of it. */
Status translate_answer(Query *query, const char *sql, Buffer *out, Error *err);
/* Appends a table's query in the users' dialect, or for stored rows in the engine's. */
Status table_query(json_t *table, Buffer *out, Error *err);
bool table_is_stored(const json_t *table);
/* Only ingestion makes tables outside the schema public. Their records are named "schema.table", in
 * lower case. NULL when out of memory. */
char *table_in_schema(Arena *arena, const char *schema, const char *name);
/* Fails if two of an array of column names differ only by case. */
Status check_names_differ(const json_t *names, Error *err);

/* Runs a crawler on the server's schedule. Stopping accepts NULL. */
Status schedule_start(Lake *lake, struct Schedule **out, Error *err);
void schedule_stop(struct Schedule *schedule);

/* internal.h: the state behind engine.h, for the core files of this folder. */
#pragma once

#include "engine/extension.h"

struct Engine {
    EngineOptions options;
    duckdb_database database;
    struct HeaderCache *headers; /* NULL unless it is a server */
    ListingLookup *listings;
    void *listings_context;

    pthread_mutex_t install_lock; /* guards installer; `installed` changes under it */
    duckdb_connection installer;
    atomic_uint installed; /* a bit for each extension */

    pthread_mutex_t sessions_lock;
    Map sessions; /* by connection id */
};

struct Session {
    Engine *engine;
    Access *access;
    duckdb_connection connection;
    idx_t id;
    Arena arena;
    bool is_planning;
    bool caller_has_transaction, has_own_transaction;
    struct Calls *calls; /* the array sources of the current or last statement */
};

/* Installs the extensions that the text names. */
Status engine_require(Engine *engine, const char *sql, Error *err);

/* What every statement does first: checks for cancellation, installs what it names and forgets the
 * last statement's sources. */
Status session_begin(Session *session, const char *sql, Error *err);
/* Commits the transaction that held a plan and its run together, if there is one. */
Status session_end(Session *session, Error *err);
/* Turns the engine's message into ours. */
Status session_failure(Session *session, const char *message, Error *err);

/* *out is the caller's to destroy, also on failure. */
Status session_prepare(Session *session, const char *sql, duckdb_prepared_statement *out,
                       Error *err);
/* Takes the statement, also on failure. Columns are named as in `names_from`, or if that is NULL
 * as in the statement. */
Status result_open(Session *session, duckdb_prepared_statement statement,
                   duckdb_prepared_statement names_from, Result **out, Error *err);

/* Runs a SELECT of one of the engine's json_serialize functions over $1, and gives the first item
 * of the reply's `member`. */
Status session_serialize(Session *session, const char *select, const char *sql, const char *member,
                         json_t **out, Error *err);

/* internal.h: the state behind engine.h, for the core files of this folder. */
#pragma once

#include "engine/extension.h"
#include "engine/foreign.h"

struct Engine {
    EngineOptions options;
    duckdb_database database;
    char memory_limit[32];
    struct HeaderCache *headers; /* NULL unless it is a server */
    ListingLookup *listings;
    void *listings_context;
    ForeignLookup *foreign;

    pthread_mutex_t install_lock; /* guards installer; `installed` changes under it */
    duckdb_connection installer;
    _Atomic uint64_t installed; /* a bit for each extension */

    pthread_mutex_t sessions_lock;
    Map sessions; /* by connection id */
};

struct Session {
    Engine *engine;
    Access *access;
    duckdb_connection connection;
    idx_t id;
    Arena arena;
    void (*reword)(void *context, Error *err);
    void *reword_context;
    bool caller_has_transaction, has_own_transaction;
    char **caught;              /* see syntax.c */
    const struct Feed *feed;    /* see evaluator.c */
    struct SliceSource *slices; /* see append.c */
    const json_t *unit;         /* the work unit that array sources keep to, or NULL */

    /* Of the current or last statement. The lock guards the list and the failure, for the engine's
     * threads and for those that watch. */
    pthread_mutex_t lock;
    struct Call *calls;
    struct ForeignCall *foreign_calls;
    struct Partials *partials;
    Status failure;
    Error failure_text;
    Arena statement_arena;
    struct Cleanup *cleanups;
    const Wanted *wanted;     /* the only columns that calls need offer; NULL for all */
    const Wanted *probed;     /* the only ones of those that the engine is shown; NULL for all */
    const char **table_twins; /* of the sources that are no arrays; see twins.h */
    size_t table_twin_count;
    json_t *rival_aliases;       /* that a column in another case would be taken for; may be NULL */
    const char **skipped_tables; /* "path: cause" of each that skip_errors left out */
    size_t skipped_table_count;
    bool unites_by_name;
};

/* The functions that every engine has from the start. */
Status add_array_functions(Engine *engine, duckdb_connection connection, Error *err);
Status add_catch_function(Engine *engine, duckdb_connection connection, Error *err);
/* Installs the extensions that the text names. */
Status engine_require(Engine *engine, const char *sql, Error *err);

/* `names` are as in an Extension. */
bool sql_names_any(const char *const *names, const char *sql);

/* Ends what the statement has bound, newest first. */
void session_forget(Session *session);
/* Calls release(state) then; at once if it returns false, for lack of memory. */
bool session_defer(Session *session, void (*release)(void *), void *state);
/* Takes the reference, until the statement ends; false for NULL or when out of memory. */
bool session_keep_json(Session *session, json_t *json);
/* What every statement does first: checks for cancellation, installs what it names and forgets the
 * last statement's sources. */
Status session_begin(Session *session, const char *sql, Error *err);
/* Begins a transaction, unless there is one, which gives a plan and its run the same clock, tables
 * and rows. */
Status session_hold(Session *session, Error *err);
/* Commits the transaction that held a plan and its run together, if there is one. */
Status session_end(Session *session, Error *err);
/* Fails if the engine's message tells of an allocation that was refused. */
Status blame_memory(const char *message, Error *err);
/* Turns the engine's message into ours. */
Status session_failure(Session *session, const char *message, Error *err);

/* *out is the caller's to destroy, also on failure. */
Status session_prepare(Session *session, const char *sql, duckdb_prepared_statement *out,
                       Error *err);
/* The same, with the engine's own message left in *out. */
bool session_try_prepare(Session *session, const char *sql, duckdb_prepared_statement *out);
/* Unless it streams, it runs to the end and commits. The caller destroys *out, also on failure. */
Status session_run(Session *session, duckdb_prepared_statement statement, bool streams,
                   duckdb_result *out, Error *err);
/* Takes the statement, also on failure. */
Status result_open(Session *session, duckdb_prepared_statement statement, Result **out, Error *err);
/* The same, with rows from elsewhere. */
struct Direct;
Status result_direct(Session *session, duckdb_prepared_statement statement, struct Direct *direct,
                     Result **out, Error *err);
/* The same, without running it. `direct` may be NULL. */
Status result_describe(Session *session, duckdb_prepared_statement statement, struct Direct *direct,
                       Result **out, Error *err);

/* session_unparse into an arena. */
Status session_text_of(Session *session, const json_t *statement, Arena *arena, const char **sql,
                       Error *err);
/* The bound plan of one statement, with numbers as in session_parse. The caller owns *out. */
Status session_serialize_plan(Session *session, const char *sql, bool optimizes, json_t **out,
                              Error *err);

/* query.h: the one way in. The command line and the server both run statements through here:
 * authorize, translate the dialect, then hand over to the engine or the catalog. */
#pragma once

#include "engine/engine.h"

/* A datasets root with its engine, catalog and file index. Thread-safe. */
typedef struct Lake Lake;

typedef struct {
    const Settings *settings;
    const char *datasets; /* a folder or a URL; NULL for the root that the settings name */
    /* A server owns the state under data_dir and does the background work. Anything else uses the
     * state if there is some, and writes none unless a statement asks it to. */
    bool is_server;
} LakeOptions;

Status lake_open(const LakeOptions *options, Lake **out, Error *err);
/* Accepts NULL. Close its queries first. */
void lake_close(Lake *lake);
/* An absolute folder for scratch files. Whoever needs it first makes it. */
const char *lake_temporary(const Lake *lake);

typedef enum {
    CALLER_READER, /* anonymous, or a user made in SQL */
    CALLER_ADMIN,
    CALLER_LOCAL, /* the command line: an admin who may also name any path on the machine */
} CallerKind;

typedef struct {
    CallerKind kind;
    char name[128];
} Caller;

/* Checks a login, or with a NULL name anonymous access. ST_DENIED if it is wrong, and ST_LIMIT
 * while failed logins are being slowed. */
Status lake_login(Lake *lake, const char *name, const char *password, Caller *out, Error *err);
/* The same, counting failures apart for each client, so that one cannot keep another out. */
Status lake_login_from(Lake *lake, const char *client, const char *name, const char *password,
                       Caller *out, Error *err);

/* Changes when the user is dropped or gets another password. */
uint64_t lake_login_stamp(Lake *lake, const Caller *caller);

/* One statement's run. One thread at a time, except where noted. */
typedef struct Query Query;

/* Separate from query_start, so that another thread can cancel and watch from the first moment. */
Status query_create(Lake *lake, const Caller *caller, Query **out, Error *err);
/* Accepts NULL. */
void query_close(Query *query);
/* Starts one statement in the users' dialect. *out is borrowed until query_close, and is NULL for
 * a statement that returns nothing. */
Status query_start(Query *query, const char *sql, Result **out, Error *err);
/* Whether it is a query, an EXPLAIN or a SHOW. */
bool query_only_reads(const char *sql);
/* False for a statement that succeeds with nothing to show, such as DROP TABLE. */
bool query_has_result(const char *sql);
/* Like query_start, but runs nothing: the result has no rows, and there may be parameters $1...
 * *out is NULL unless the statement only reads, or is an INSERT, UPDATE or DELETE. */
Status query_describe(Query *query, const char *sql, Result **out, Error *err);
/* Authorizes a read statement and appends it in the engine's dialect, for callers that wrap it (in
 * a COPY) and run it on query_session. Other statements are ST_UNSUPPORTED. */
Status query_translate(Query *query, const char *sql, Buffer *out, Error *err);
Session *query_session(Query *query);
/* The files that the caller may reach by path. */
Access *query_access(Query *query);

/* Both from any thread. Progress is from 0 to 1, or negative while unknown. */
void query_cancel(Query *query);
double query_progress(Query *query);

/* engine.h: SQL in the engine's own dialect, with the array formats as table functions.
 * The engine trusts its callers: query/ decides what a user may run. */
#pragma once

#include <jansson.h>

#include "index/index.h"
#include "wire/arrow.h"

typedef struct Engine Engine;   /* thread-safe */
typedef struct Session Session; /* one thread at a time, except where noted */
typedef struct Result Result;

typedef struct {
    const Settings *settings;
    Store *store;
    Index *index;          /* may be NULL */
    const char *tables;    /* an absolute folder whose databases may be attached, or NULL */
    const char *temporary; /* an absolute folder for spills and staging, made on first need */
    /* A server: the engine itself reaches only the root and these two folders, its configuration is
     * locked, all of its memory is bounded, and parsed headers are kept between queries. */
    bool is_server;
} EngineOptions;

/* Its own database lies in memory. Borrows all that the options point to until engine_close. */
Status engine_open(const EngineOptions *options, Engine **out, Error *err);
/* Accepts NULL. Close its sessions first. */
void engine_close(Engine *engine);

/* Gives the files of read_<format>(paths, kept_listing := 'name'), which then lists nothing. The
 * engine leaves out those that access->may_read refuses. *out dies with arena. */
typedef Status ListingLookup(void *context, const char *name, Access *access, Arena *arena,
                             EntryList *out, Error *err);
/* Call before the engine is shared between threads. */
void engine_set_listings(Engine *engine, ListingLookup *lookup, void *context);

/* Functions are installed when a statement first names them. A view may name any, so whoever
 * attaches stored views calls this. A server has them all from the start. */
Status engine_install_all(Engine *engine, Error *err);

/* Every file that the session reads goes through `access`, which it borrows. */
Status session_open(Engine *engine, Access *access, Session **out, Error *err);
/* Accepts NULL. Close its result first. */
void session_close(Session *session);
/* Lets the caller rewrite each of the engine's messages, which quote the SQL that it was given. */
void session_set_rewording(Session *session, void (*reword)(void *context, Error *err),
                           void *context);
/* From any thread. Every later statement of the session fails too. */
void session_cancel(Session *session);

/* Starts one statement, with pruning and reductions, and streams its rows. EXPLAIN and EXPLAIN
 * ANALYZE give `plan_type, plan` and describe the scans. One result at a time. */
Status session_query(Session *session, const char *sql, Result **out, Error *err);
/* Binds a statement without running it. The result has its columns and no rows. */
Status session_describe(Session *session, const char *sql, Result **out, Error *err);
/* Appends {min, max, distinct, avg, std, count, null_percentage} to an array, for each column of a
 * query. ST_UNSUPPORTED unless it only filters one array source and picks its columns. */
Status session_summarize(Session *session, const char *sql, json_t *out, Error *err);
/* Cuts a query into work units (scan/work_units.h), as an array that the caller owns, also on
 * failure. Unless it only filters and projects one array source, its one unit is {}: the whole. */
Status session_list_units(Session *session, const char *sql, uint64_t rows, json_t **out,
                          Error *err);
/* Makes the same query give only the rows of one of them. Borrows the unit. */
void session_set_unit(Session *session, const json_t *unit);
/* Runs one statement of ours to its end, with text parameters $1.. (NULL for NULL) and no planning
 * of scans. If `rows` is given, it receives an array of rows, each an array of strings and nulls.
 */
Status session_execute(Session *session, const char *sql, const char *const *parameters,
                       size_t count, json_t **rows, Error *err);
/* For one such statement that may take long: it does not spin while another thread has the work. */
Status session_perform(Session *session, const char *sql, Error *err);

/* The syntax tree of one SELECT-like statement, as json_serialize_sql gives it, and back. A number
 * that jansson cannot hold exactly appears as {"#": "digits"}. The caller owns *out. Other kinds
 * of statement are ST_UNSUPPORTED, and bad syntax is ST_INVALID. */
Status session_parse(Session *session, const char *sql, json_t **out, Error *err);
Status session_unparse(Session *session, const json_t *statement, Buffer *sql, Error *err);

typedef struct {
    uint64_t files, files_read;
    uint64_t chunks_read, chunks_skipped;
    uint64_t bytes_read, rows;
    double fraction; /* of the scans' work that is done; negative if nothing has been scanned */
} ScanTotals;

/* Of the current or last statement. From any thread. */
ScanTotals session_totals(Session *session);
/* The datasets that the current or last statement bound, one a line, up to `limit` of them. */
void session_files(Session *session, size_t limit, Buffer *out);
/* What skip_errors left out of the current or last statement, one "path: cause" a line. */
void session_skipped(Session *session, Buffer *out);

/* A struct with a child for each column, borrowed until result_close. */
const ArrowSchema *result_schema(const Result *result);
/* The same for the $1.. of a statement that was only described, with text where any type will do.
 */
const ArrowSchema *result_parameters(const Result *result);
/* The next rows, at most 64,000; out->release is NULL at the end.
 * The caller releases *out, on any thread. */
Status result_next(Result *result, ArrowArray *out, Error *err);
/* For each column of a SELECT that is a variable of an array source, unchanged: that variable's
 * attributes in the first file that has it. Other columns get none. *out dies with arena. */
Status session_column_attributes(Session *session, const char *sql, Arena *arena,
                                 const Attributes **out, size_t *count, Error *err);
/* Stops the statement if it is still running. Accepts NULL. */
void result_close(Result *result);

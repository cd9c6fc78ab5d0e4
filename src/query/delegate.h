/* delegate.h: a query that reads one other server and nothing else runs there, whole. It is sent
 * as its user wrote it, apart from the tables' names. */
#pragma once

#include "query/remotes.h"

/* What a query's FROM clauses name. Zero-initialise to start. */
typedef struct {
    const json_t *attached; /* the catalog that it names */
    size_t attached_names;  /* how often */
    json_t *tables;         /* or the records of its REMOTE tables, by name */
    bool is_local;          /* it needs something that only this server has */
    bool has_ctes;
} Reach;

/* Both borrow the record until query_close. */
void reach_add_table(Query *query, Reach *reach, json_t *table);
void reach_add_attached(Reach *reach, const json_t *catalog);

/* Appends, in the engine's dialect, a query that fetches the answer from the other server; or
 * nothing, if the query must run here or that server will not take it. `sql` has been authorized.
 */
Status delegate_query(Query *query, const Reach *reach, const char *sql, Buffer *out, Error *err);

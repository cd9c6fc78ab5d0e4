/* remotes.h: from a record in the catalog to a table in another system.
 * Such a record has `location` and `options`, and may have `credentials`, which are sealed. */
#pragma once

#include "query/internal.h"
#include "remote/remote.h"

/* The engine's ForeignLookup. Its argument is {table}, {catalog, from} for a table of an attached
 * catalog, or {} for the delegated statement. */
ForeignLookup remotes_lookup;
/* With its credentials opened. *out lasts until query_close. */
Status remotes_describe(Query *query, const json_t *record, Remote *out, Error *err);
/* Sets the delegated statement, and takes its open table. Both may be NULL. */
void remotes_delegate(Query *query, const Remote *remote, ForeignTable *table);
/* Moves the options that hold credentials into a sealed member of the record. */
Status remotes_seal(Query *query, json_t *record, Error *err);

/* remotes.h: from a record in the catalog to a table in another system.
 * Such a record has `location` and `options`, and may have `credentials`, which are sealed. */
#pragma once

#include "query/internal.h"
#include "remote/remote.h"

/* The engine's ForeignLookup. Its argument is {"table": name}. */
ForeignLookup remotes_lookup;
/* Moves the options that hold credentials into a sealed member of the record. */
Status remotes_seal(Query *query, json_t *record, Error *err);

/* explain.h: EXPLAIN, with a row for each array source and foreign table after the engine's own. */
#pragma once

#include "engine/internal.h"

/* Runs a prepared EXPLAIN, which it takes. `no_plan` says why nothing is pruned, or is NULL. */
Status explain_run(Session *session, duckdb_prepared_statement statement, bool analyzes,
                   const char *no_plan, Result **out, Error *err);

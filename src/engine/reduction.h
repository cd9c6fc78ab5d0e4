/* reduction.h: rewriting aggregates over an array source so that the scan folds its cells into
 * partial results, and the engine only finishes them. */
#pragma once

#include "engine/plan.h"

/* Sets *sql, which dies with the statement, if some part of the tree could be rewritten, which
 * changes the tree. With `runs`, the scans start here, since how the groups fall decides the best
 * statement. */
Status reduction_rewrite(Session *session, json_t *tree, bool runs, const char **sql, Error *err);
/* Sets *sql to the query without its WHERE, if it only selects from one large source whose scan
 * applies the whole filter anyway. `plan` has been pushed down. */
Status reduction_drop_filter(Session *session, json_t *tree, const Plan *plan, const char **sql,
                             Error *err);

/* reduction.h: rewriting aggregates over an array source so that the scan folds its cells into
 * partial results, and the engine only finishes them. */
#pragma once

#include "engine/internal.h"

/* Sets *sql, which dies with the statement, if some part of the tree could be rewritten, which
 * changes the tree. With `runs`, the scans start here, since how the groups fall decides the best
 * statement. */
Status reduction_rewrite(Session *session, json_t *tree, bool runs, const char **sql, Error *err);

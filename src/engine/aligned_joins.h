/* aligned_joins.h: joins of array sources on their coordinates, done by the scan. */
#pragma once

#include "engine/plan.h"

/* Of the names that the rewriting adds. */
#define JOINED_PREFIX "joined#"

/* Where such joins can become single sources, replaces the tree and the plan and sets *sql. The
 * calls must have their predicates. */
Status aligned_joins_rewrite(Session *session, json_t **tree, Plan *plan, const char **sql,
                             Error *err);

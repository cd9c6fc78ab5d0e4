/* scan_joins.h: joins on the coordinates of an array source, done by the scan. */
#pragma once

#include "engine/plan.h"

/* Of the names that the rewriting adds. */
#define JOINED_PREFIX "joined#"

/* Where such joins can become single sources, replaces the tree and the plan and sets *sql. The
 * calls must have their predicates. With *has_restarted, the statement must be prepared again. */
Status scan_joins_rewrite(Session *session, json_t **tree, Plan *plan, const char **sql,
                          bool *has_restarted, Error *err);

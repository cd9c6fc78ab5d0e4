/* usage.h: which columns a statement can see. Where no star can show the rest, a source offers only
 * the columns that the statement names, and so parses and binds only those. */
#pragma once

#include "engine/plan.h"

/* Sets session->wanted if that changes nothing about the statement. */
Status usage_narrow(Session *session, json_t *statement, Error *err);
/* As plan_read, for a `SELECT *` of one array source, whose columns the engine is spared: it takes
 * longer to bind many than to read a small file. Opens the source, and fails as that does.
 * ST_UNSUPPORTED for any other statement. The outputs have no types. */
Status usage_plan_star(Session *session, const json_t *statement, Plan *out, Error *err);
/* Whether an item of FROM has just the columns of an array source, through any subqueries. */
bool usage_is_source(const json_t *table);
bool usage_is_plain_star(const json_t *item);
/* Whether a node is a star that leaves out, renames or replaces columns. */
bool usage_is_changing_star(const json_t *node);

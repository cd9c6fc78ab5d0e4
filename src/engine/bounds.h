/* bounds.h: filters whose constants come from the data, such as the latest time. */
#pragma once

#include "engine/early.h"

/* Replaces the subqueries of WHERE that stand alone by their values, and gives ORDER BY ... LIMIT a
 * filter that its rows pass. Sets *out to the new statement, if it must be prepared again. */
Status bounds_find(Session *session, json_t *tree, json_t **out, Error *err);

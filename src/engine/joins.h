/* joins.h: pruning an array source by the keys of the table that it is joined to. */
#pragma once

#include "engine/plan.h"

/* Gives the calls of a bound query the predicates that its joins imply, if there are any. The query
 * itself stays as it is, but must be prepared again if its transaction has been restarted. */
Status joins_push_down(Session *session, const json_t *tree, bool *has_restarted, Error *err);

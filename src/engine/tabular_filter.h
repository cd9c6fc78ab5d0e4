/* tabular_filter.h: a plan's filters as conditions, by which a scan leaves parts of files unread.
 */
#pragma once

#include "engine/plan.h"

/* Whether a scan of the statement could use a condition. */
bool tabular_wants_plan(Session *session);
/* Gives each group the OR of its scans' filters. */
Status tabular_pushdown(Session *session, const Plan *plan, Error *err);

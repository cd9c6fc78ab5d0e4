/* summary.h: SUMMARIZE of plain columns of one array source, without the engine. */
#pragma once

#include "engine/plan.h"

/* Takes a plan whose filters have been pushed down, and gives what session_summarize does. */
Status summary_of_plan(const Plan *plan, json_t *out, Error *err);

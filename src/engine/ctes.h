/* ctes.h: CTEs as subqueries, which stand alone and so can be the sides of a join. */
#pragma once

#include "engine/early.h"

/* Puts in place those that are used once, and those that only select from an array source. */
Status ctes_inline(Early *early, json_t *statement);

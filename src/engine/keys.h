/* keys.h: what a reduction groups by, and whether that pays. */
#pragma once

#include "engine/partials.h"

/* Whether a column repeats along some axis in most members. */
bool column_is_small(const Collection *c, uint32_t column);
bool reads_small_columns(const Collection *c, const Term *term);
/* Whether asking the engine about each block would cost little beside reading it. */
bool evaluates_cheaply(const Collection *c, const Predicate *predicate);
/* An expression that gives the term as reals. ST_UNSUPPORTED unless it costs that little. */
Status cheap_reals(Call *call, const Term *term, Expression **out, Error *err);
/* Whether the columns that have become keys are a map (scan/places.h) with the grid's last axis, as
 * the areas of curvilinear cells are. There are then about as many groups as cells in a map. */
bool adds_map_to_keys(const Reduction *before, const Reduction *after);
/* Makes a term of small columns a column of the partial groups, and gives its name. NULL if it
 * cannot be, or if each cell might then be a group. */
const char *partials_add_extra(Partials *partials, const Term *term);

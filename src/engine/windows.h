/* windows.h: the windows of a SELECT, for the two ways in which the scan takes them over. Each bool
 * but the first two is false when out of memory. */
#pragma once

#include "engine/sides.h"

/* Whether they would work on the plain rows of a source that reads arrays. */
bool windows_see_source(const json_t *select);
/* Whether it also has some. */
bool windows_may_leave_engine(const json_t *select);
/* As tree_walk, over the clauses that may hold windows. */
void windows_walk(json_t *select, bool (*visit)(json_t *object, void *context), void *context);
/* Takes the expression, which gets the window's alias. */
bool window_replace(json_t *window, json_t *expression);
/* Once no window is left: QUALIFY joins WHERE, and a plain * becomes the source's columns. */
bool windows_finish(json_t *select, const Side *source);

/* time_grain.h: functions of a time that stay the same for a minute or more, such as its date. */
#pragma once

#include "engine/term.h"

/* Microseconds such that the term, whose time is the column *time, changes only at their multiples.
 * 0 if none are known. */
int64_t time_grain(const Collection *collection, const Term *term, const Term **time);
/* The greatest that serves for both. */
int64_t common_grain(int64_t a, int64_t b);

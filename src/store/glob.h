/* glob.h: wildcards within one name. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define GLOB_SPECIALS "*?[{\\"

/* A name also matches a pattern that spells it exactly. Takes time in proportion to the product of
 * the two lengths at worst. */
bool glob_match_name(const char *pattern, size_t pattern_length, const char *name, size_t length);

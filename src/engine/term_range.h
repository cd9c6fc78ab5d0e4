/* term_range.h: what arithmetic on integers and decimals can give, going by their types alone. */
#pragma once

#include "engine/term.h"

/* Whether no step can overflow or round, and a double holds each exactly. A decimal counts as its
 * digits. */
bool term_is_bounded(const Term *term);

/* nearest.h: suggestions for a misspelled column. The engine's own drown in attribute columns. */
#pragma once

#include "engine/internal.h"

/* Puts them into the engine's message about `name`, in place of its own. */
void nearest_suggest(const Session *session, const char *name, Error *err);

/* nearest.h: suggestions for a misspelled column. The engine's own drown in attribute columns. */
#pragma once

#include "engine/internal.h"

/* Replaces the candidates in the engine's message about `name`, if it lists any. */
void nearest_suggest(const Session *session, const char *name, Error *err);

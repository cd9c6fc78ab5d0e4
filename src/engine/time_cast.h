/* time_cast.h: text with a zone, such as 2020-01-01T02:00:00+02:00, as a timestamp. */
#pragma once

#include "engine/engine.h"

/* The engine's own cast drops the offset. This replaces it with one that moves the time to UTC, for
 * literals, comparisons and inserts alike. */
Status engine_apply_zones(Engine *engine, Error *err);
/* The seconds of a +HH, +HHMM or +HH:MM after the time of day, in text that is a valid time. */
int64_t zone_offset(const char *text, size_t size);

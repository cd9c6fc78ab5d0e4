/* json.h: in place of json_copy and json_dumps, which leave parts out when memory runs short. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"

/* A copy that shares the members or items; NULL for NULL or when out of memory. */
json_t *json_shallow(const json_t *value);
/* With jansson's flags. NULL fails the buffer. */
void json_encode(Buffer *out, const json_t *value, size_t flags);
/* Compact text to free; NULL on failure. */
char *json_compact(const json_t *value);
/* Compact text as an SQL string. */
void json_quote(Buffer *sql, const json_t *value);

/* json.h: JSON as Zarr's writers spell it, and attributes from it. */
#pragma once

#include <jansson.h>

#include "array/dataset.h"

/* Also takes Python's bare NaN and Infinity, and integers past 2^63. The caller releases *out. */
Status metadata_parse(Bytes text, json_t **out, Error *err);
/* False unless the value is a number, of the usual kind or those above. */
bool metadata_number(const json_t *value, long double *out);
/* "" unless the object has such a member and it is text. */
const char *metadata_text(const json_t *object, const char *key);
/* Whether the value is base64 text. *out dies with arena. */
bool metadata_base64(const json_t *value, Arena *arena, Bytes *out);

/* Numbers become DOUBLE where that holds them, and what is neither one value nor a list of like
 * values becomes its JSON text. Nulls and the writers' own bookkeeping are left out. *items has
 * room for one more. */
Status attributes_from_json(const json_t *object, Arena *arena, Attribute **items, size_t *count,
                            Error *err);

/* member.h: the members of objects in a request. A null is the same as an absent member, and `keys`
 * is a key followed by its aliases, with spaces between: "column column_name". */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

bool key_is_among(const char *key, const char *keys);

/* Borrowed; NULL if absent. Accepts anything as the object. */
json_t *member_find(const json_t *object, const char *keys);
/* Fails unless the value is an object, all of whose keys are among these. */
Status members_check(json_t *object, const char *keys, Error *err);

/* These fail if the member has another type, and leave *out alone if it is absent. */
Status member_text(const json_t *object, const char *keys, const char **out, Error *err);
Status member_list(const json_t *object, const char *keys, json_t **out, Error *err);
Status member_flag(const json_t *object, const char *keys, bool *out, Error *err);
/* This one also fails if it is absent. */
Status member_required_text(const json_t *object, const char *keys, const char **out, Error *err);

/* Accepts bytes that are not UTF-8, such as a file's name. */
json_t *json_from_bytes(const char *text);

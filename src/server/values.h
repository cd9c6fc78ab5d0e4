/* values.h: the small values that requests and replies are made of. */
#pragma once

#include "base/buffer.h"
#include "engine/tree.h"
#include "query/member.h"

enum { UUID_SIZE = 37 };

/* Nanoseconds since 1970, after RFC 3339. */
json_t *json_time(int64_t time);
/* A NULL value fails the buffer. */
void json_append(Buffer *out, const json_t *value);
/* Adds an item and takes it. On failure it frees the list and sets it to NULL, which sticks. */
void json_push(json_t **list, json_t *item);

/* Takes a list of objects, and gives the list of their members with this key. */
json_t *json_pluck(json_t *list, const char *key);
/* Borrows the object of a list whose "name" is this; NULL if there is none. */
json_t *json_find_named(const json_t *list, const char *name);

/* What follows the prefix, if that ends at a slash or at the end; otherwise NULL. */
const char *path_below(const char *prefix, const char *path);

void uuid_make(char out[UUID_SIZE]);
/* Copies it in lower case; false if it is no UUID. */
bool uuid_parse(const char *text, char out[UUID_SIZE]);

/* history.h: the measurements of finished queries, kept across restarts. Thread-safe.
 *
 * Two files of JSON objects, each after a newline and beginning with its query_id, then `version`.
 * When the newer file is full it replaces the older one. */
#pragma once

#include <jansson.h>

#include "base/error.h"

typedef struct History History;

Status history_open(const char *data_dir, History **out, Error *err);
/* Accepts NULL. */
void history_close(History *history);

/* A failure is logged, since it is no reason to fail the query. */
void history_add(History *history, const char *id, json_t *record);
/* The caller owns the result, which is NULL if there is none. */
json_t *history_find(History *history, const char *id);

/* A query's body as it may be kept and shown: with no credentials, and of a bounded size. The
 * caller owns the result. */
json_t *history_redact(json_t *body);

/* permit.h: what a reader's statement may name. Everything here rests on the syntax tree and on
 * the caller's rules, and no refusal tells whether the thing exists. */
#pragma once

#include "query/dialect/node.h"
#include "query/internal.h"

/* Whether readers may call a scalar function or macro. */
bool permit_allows_function(const char *name);
bool permit_allows_table_function(const char *name);
/* Checks one node of the caller's own SQL that is not a table. */
Status permit_expression(const Query *query, const json_t *node, Error *err);
Status permit_table_function(const Query *query, const json_t *call, Error *err);

/* Whether a table function's first argument names files. */
bool call_takes_paths(const json_t *call);
/* Appends its paths to an array; false unless they are a string or a list of strings. */
bool call_paths(const json_t *call, json_t *paths);

/* Fails if the rules leave nothing of one of the call's paths. */
Status permit_paths(Query *query, const json_t *call, Error *err);
/* Puts the files that the caller may read in place of the call's paths, so that the call gains
 * nothing from the files that tables in the same statement lend. */
Status permit_pin_paths(Query *query, json_t *call, Edits *edits, Error *err);
/* Whether the rules deny a table or a file that a materialized view was made from. */
Status permit_denies_sources(Query *query, const json_t *table, bool *out, Error *err);

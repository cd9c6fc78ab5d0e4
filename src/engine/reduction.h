/* reduction.h: rewriting aggregates over an array source so that the scan folds its cells into
 * partial results, and the engine only finishes them. */
#pragma once

#include "engine/direct.h"

/* Of the last two, `direct` goes first. Both die with the statement. */
typedef struct {
    duckdb_prepared_statement answered; /* the bound query, if its rows go to the caller; or NULL */
    const char *sql;                    /* to run instead */
    Direct *direct;                     /* its rows */
} Reduced;

/* Rewrites what it can of the tree. With `runs`, the scans start here, since how the groups fall
 * decides the best statement. */
Status reduction_rewrite(Session *session, json_t *tree, bool runs, Reduced *out, Error *err);
/* Whether the scan of a simple plan, which has been pushed down, leaves the engine nothing to
 * check. */
bool reduction_scan_does_all(const Plan *plan);
/* For such a plan. Where the scan applies the whole filter, the engine need not. */
Status reduction_of_selection(Session *session, json_t *tree, const Plan *plan, Reduced *out,
                              Error *err);
/* The direct result, if there is one, for the simple plan of a `SELECT *` that is not bound. */
Status reduction_of_star(const Plan *plan, Direct **out, Error *err);

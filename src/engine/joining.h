/* joining.h: a JOIN that is replaced by one call. That call offers each column under a name of its
 * own, to which `alias.column` is changed, and under its plain name where that was not ambiguous.
 * So the rest of the query means what it did. */
#pragma once

#include "engine/early.h"

typedef struct {
    const char *alias;
    Call *call;
    uint32_t *columns;          /* that the query uses; those of USING come first */
    uint32_t *targets;          /* the same in the new call */
    size_t column_count, first; /* `first` counts the columns that are named before these */
} Side;

typedef struct {
    Early early;
    Arena *arena;
    json_t *statement;
    size_t tries;
    bool has_changed;
    Status status; /* of a failure that ends the statement */
} Rewrite;

typedef struct {
    Rewrite *rewrite;
    json_t *node;     /* the JOIN */
    Side sides[2];    /* left and right */
    const char *name; /* of the new call */
    Wanted used;      /* the names that the query has outside this join */
    size_t depth;     /* of subqueries, in a walk */
    bool changes, is_refused;
    bool is_of_windows; /* the right side groups the rows of the left, and NULL keys match too */
} Joining;

/* What a reference means, if it is a column of this side; or NULL. */
const Offer *side_offer(const Side *side, const json_t *reference);
/* Among its columns; their count if it is none of them. */
size_t side_position(const Side *side, uint32_t column);

/* Whether the main side has so many rows that preparing the join pays. */
bool joining_is_worthwhile(const Collection *c);
/* Starts a side. ST_UNSUPPORTED unless it is a plain array source. */
Status joining_read_source(Joining *j, json_t *source, Side *side);
Status joining_take_call(Joining *j, Side *side, Call *call);
/* Whether the condition is only equalities, and `add` takes each. USING gives one reference twice.
 */
bool joining_read_equalities(const Joining *j, bool (*add)(void *context, json_t *a, json_t *b),
                             void *context);
/* The operands, which it shares, as terms of a source's columns. */
Status joining_read_terms(const Joining *j, json_t *source, json_t *operands, Terms *out);
/* An expression that gives a key as reals. ST_UNSUPPORTED unless it costs little. */
Status joining_compute_key(const Joining *j, Call *call, const Term *key, Expression **out);
/* Adds the columns that the rest of the SELECT uses; false if it could tell the call from the join.
 */
bool joining_read_uses(Joining *j, json_t *select);
Status joining_create_call(Joining *j, Call **out);
/* Once the sides have their targets. Rows are left out where the column `required` is NULL, unless
 * that is NO_COLUMN. */
Status joining_replace(Joining *j, json_t *select, Call *call, uint32_t required);

/* Each gives ST_UNSUPPORTED or ST_INVALID if it leaves the join to the engine. For the first, both
 * sides are sources; for the second, only side `main`; the third makes its own join. */
Status aligned_join_replace(Joining *j, json_t *select);
Status table_join_replace(Joining *j, json_t *select, size_t main);
Status window_join_replace(Joining *j, json_t *select);

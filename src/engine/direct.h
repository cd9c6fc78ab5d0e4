/* direct.h: results that the scan makes alone. The engine would copy each vector of them, on one
 * thread, so they go straight into Arrow arrays. It still binds the statement and names its
 * columns.
 */
#pragma once

#include "engine/plan.h"

/* Embed it first in a source's own state. It dies with the statement. */
typedef struct Direct {
    size_t count;
    const Type *types; /* none is TYPE_BOOL */
    /* Writes up to `limit` rows at the start of the vectors, and none at the end. Long text lasts
     * until the next call. */
    Status (*next)(struct Direct *direct, size_t limit, Vector *vectors, size_t *rows, Error *err);
    Arena *arena;    /* the statement's */
    Vector *vectors; /* made for the first array; those of text have room of their own */
    bool is_long;    /* its last array filled its memory */
} Direct;

/* As result_next. */
Status direct_next(Direct *direct, ArrowArray *out, Error *err);

/* Sets *out if a simple plan, whose scan applies the whole filter, only picks columns. */
Status direct_rows(const Plan *plan, Direct **out, Error *err);

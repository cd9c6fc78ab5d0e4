/* measures.h: an aggregate's arguments as formulas that the scan works out. */
#pragma once

#include "engine/partials.h"

/* What a place makes of a NULL value. Unless those are left out, it may be NULL itself. */
typedef enum { NULLS_LEFT_OUT, NULLS_WIN, NULLS_LOSE } NullRule;

typedef struct {
    const Term *value;   /* NULL counts rows */
    const Term *other;   /* of a pair or a place, or NULL */
    const Term *filter;  /* or NULL */
    const Term *factor;  /* of a real value, which is NULL where this real is; or NULL */
    bool ignores_factor; /* but for its NULLs */
    unsigned stats;      /* beside the count */
    /* The value must be arithmetic on one column, and so NULL just where that is. */
    bool is_of_one_column;
    bool is_reversed; /* a place is that of the least value */
    NullRule nulls;
    bool is_finite;    /* other cells are left out */
    Fraction fraction; /* of a quantile */
} Measured;

/* The position of a new measure, or of one that serves. NO_MEASURE if the scan cannot do it. */
size_t partials_add_measure(Partials *partials, const Measured *measured);

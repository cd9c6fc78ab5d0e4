/* partials.h: a reduction as a table function, and SQL that finishes aggregates from its rows.
 * Its columns are "pharos#<column>" for each key column, ROWS_COLUMN, and
 * "pharos#<measure>.<stat>". */
#pragma once

#include "engine/direct.h"
#include "scan/reduce.h"

#define PARTIALS_FUNCTION "pharos_partials"
#define PRODUCTS_FUNCTION "pharos_products"
#define ROWS_COLUMN "pharos#rows"
#define STAT_COLUMN "pharos#%zu.%d"

#define NO_MEASURE SIZE_MAX

/* For pharos_nth_min and pharos_nth_max; the engine takes no more. */
enum { MOST_RANK = 999999 };

/* What the scan need not know of a measure. */
typedef struct {
    const char *text;  /* equal only for equal formulas */
    uint32_t column;   /* that is NULL just where the measure is; or NO_COLUMN */
    Type extreme_type; /* unless it is real */
    Type place_type;
} MeasureNote;

/* Dies with the statement. */
typedef struct Partials {
    struct Partials *next;
    size_t number; /* the table function's argument */
    Call *call;
    Reduction reduction;
    MeasureNote *notes;
    Reducer *reducer; /* started early, for the first reader to take over; or NULL */
    Groups groups;
    /* Expressions of key columns that aggregates need, as `, expression AS name`. */
    Buffer extras;
    size_t extra_count;
    bool has_finer_keys; /* than the statement's own */
} Partials;

/* NULL when out of memory. */
Partials *partials_create(Call *call);
/* Scans as far as memory allows, and fills in `groups`. */
Status partials_start(Partials *partials, Error *err);

/* Each is false if the scan cannot do it, which leaves the partials of no use. */
bool partials_add_key(Partials *partials, const Term *term);
/* Whether the scan gains by this reduction, with this predicate. */
bool partials_are_worthwhile(const Partials *partials, const Predicate *predicate);

typedef struct {
    const char *name;
    bool is_distinct;
    Terms arguments;
    const Term *filter;
    bool has_filter;
    const json_t *order; /* of first and last, whose key is their second argument */
} Aggregate;

/* How a column comes from a final group without the engine. */
typedef struct {
    bool is_plain;   /* otherwise it does not */
    const Term *key; /* NULL for an aggregate */
    size_t measure;  /* NO_MEASURE counts rows */
    Stat stat;
    Type type;
    bool is_mean;
} Finish;

typedef struct {
    const Term *term;    /* of key columns */
    const json_t *order; /* its item of ORDER BY */
} SortKey;

typedef struct {
    SortKey *items;
    size_t count;
} SortKeys;

/* Sets *out, unless a key needs the engine for each group, or the order does. */
Status direct_groups(Partials *partials, const Finish *finishes, size_t count, SortKeys keys,
                     Direct **out, Error *err);
/* Among the key columns; their count if it is none of them. */
size_t key_position(const Reduction *reduction, uint32_t column);

bool is_reducible_aggregate(const char *name);
/* Appends the aggregate's value in terms of the table function's columns: to `merging` for a query
 * that groups them again, and to `final` for one that need not. */
bool partials_add_aggregate(Partials *partials, const Aggregate *aggregate, Buffer *merging,
                            Buffer *final, Finish *finish);
/* Appends the FROM clause of the partial groups. Takes `x IS NOT NULL` out of the filters where x
 * is all that is measured, since its counts then tell the same, and its cells can stay packed. */
void partials_write_source(const Partials *partials, Terms *filters, Buffer *sql);
/* Whether the term reads key columns alone. */
bool partials_cover(const Partials *partials, const Term *term);

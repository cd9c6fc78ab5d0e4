/* aligned.h: a join of two collections whose coordinates line up, as one collection. Each member of
 * the main side is read beside the one member of the other that has the same keys, cell by cell, so
 * no row is looked up. The other side may lack some axes, as a mask lacks time. */
#pragma once

#include "scan/block.h"

enum { MAIN_SIDE, OTHER_SIDE, SIDE_COUNT };

typedef struct {
    Collection *collection;
    const Predicate *predicate; /* holds for every row that matters; may be NULL */
    const uint32_t *columns;    /* the keys first; none is a list */
    size_t column_count;
    Expression *computed[MAX_RANK]; /* reals that stand in for a key, on both sides; or NULL */
} JoinSide;

typedef struct {
    JoinSide sides[SIDE_COUNT];
    size_t key_count;     /* at most MAX_RANK */
    bool keeps_main_rows; /* even those without a match */
} Join;

/* A member of each side with equal keys. The other's axes lie in order along `keyed_axes`. */
typedef struct {
    size_t members[SIDE_COUNT];
    Axes keyed_axes;
} Pair;

/* Reads the keys. ST_UNSUPPORTED unless the pairs give exactly the rows of the join. */
Status pairs_find(const Join *join, Arena *arena, const Pair **out, size_t *count, Error *err);

/* The columns are the main side's, then the other's. The caller closes *out before the sides, and
 * before the join and the arena die. */
Status aligned_open(const Join *join, ScanCounters *counters, Arena *arena, Collection **out,
                    Error *err);

/* aligned.h: a join of two collections whose coordinates line up, as one collection. Where a member
 * of each side has the same run of keys, the two are read there side by side, so no row is looked
 * up. The other side may lack some axes, as a mask lacks time. */
#pragma once

#include "scan/survey.h"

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

/* The cells that two members share along one key. An axis of length 1 counts as NO_AXIS. */
typedef struct {
    uint8_t axes[SIDE_COUNT];
    uint64_t starts[SIDE_COUNT], count;
} Overlap;

typedef struct {
    size_t members[SIDE_COUNT];
    const Overlap *overlaps; /* for each key */
    uint64_t rows;
} Pair;

/* Reads the keys. ST_UNSUPPORTED unless the pairs give exactly the rows of the join. */
Status pairs_find(const Join *join, Arena *arena, const Pair **out, size_t *count, Error *err);

/* The columns are the main side's, then the other's. The caller closes *out before the sides, and
 * before the join and the arena die. */
Status aligned_open(const Join *join, ScanCounters *counters, Arena *arena, Collection **out,
                    Error *err);

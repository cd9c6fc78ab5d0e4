/* reduce.h: aggregating inside the scan, on arrays, so that cells never become rows.
 *
 * A partial group is a set of cells that agree on every key. It is given as the key columns of one
 * of those cells, so the engine finds the same keys in it, then its number of rows and each
 * measure's statistics. Several partial groups may have equal keys, unless they are final. */
#pragma once

#include "scan/inputs.h"
#include "scan/rows.h"
#include "scan/statistics.h"

enum { MAX_KEY_COLUMNS = 16, MAX_KEYS = 16, MAX_BINS = 8 };
/* Whole FLOATs below this stay apart when they are multiplied by a constant. */
enum { MAX_REAL_BIN = 1 << 21 };

typedef struct {
    uint32_t columns;       /* a bit for each of the reduction's key columns that it reads */
    Expression *expression; /* NULL groups by those columns themselves */
} GroupKey;

typedef struct {
    Collection *collection;
    const Predicate *predicate; /* applied in full; may be NULL */
    uint32_t key_columns[MAX_KEY_COLUMNS];
    size_t key_column_count;
    GroupKey keys[MAX_KEYS];
    size_t key_count;
    const Formula *bins[MAX_BINS]; /* further keys, which give whole numbers; see bins.h */
    size_t bin_count;
    InputSources bin_inputs;
    Measure *measures;
    size_t measure_count;
    InputSources inputs;
    bool has_quantiles; /* which cannot be merged */
} Reduction;

/* Whether some key other than a bin reads the key column at this position. */
static inline bool is_line_column(const Reduction *reduction, size_t k) {
    for (size_t i = 0; i < reduction->key_count; i++)
        if (reduction->keys[i].columns >> k & 1) return true;
    return false;
}

typedef struct Reducer Reducer;

/* Borrows the reduction. The caller closes *out, also on failure. */
Status reducer_open(const Reduction *reduction, Reducer **out, Error *err);
/* Accepts NULL. */
void reducer_close(Reducer *reducer);

typedef struct {
    const struct GroupRow *row;
    size_t position;
} GroupCursor;

typedef struct {
    GroupCursor first;
    size_t count;     /* at most this many */
    size_t row_count; /* see groups.h */
    bool is_finished; /* no more will follow */
    bool is_final;    /* these are all, and no two have equal keys */
} Groups;

/* Forgets the last groups, then scans to the end or until the new ones fill its share of memory.
 * ST_INVALID if the predicate fails on some row, or if quantiles or bins are left to the engine. */
Status reducer_run(Reducer *reducer, Groups *out, Error *err);
/* Writes the next partial groups into a vector for each key column, one for the rows, and one for
 * each statistic of each measure. Returns how many; 0 at the end. */
size_t groups_next(const Reduction *reduction, GroupCursor *cursor, Vector *vectors);
/* One step of that, which keeps to the cursor's row. Returns how many the vectors now hold. */
size_t groups_append(const Reduction *reduction, GroupCursor *cursor, size_t written, size_t limit,
                     Vector *vectors);

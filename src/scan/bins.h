/* bins.h: keys that change from cell to cell, such as floor(sst). Each line of a block is sorted by
 * them, which leaves runs that fold like any other line.
 *
 * ST_INVALID means that the engine must do it: the bins are not small whole numbers, or the block
 * is huge. */
#pragma once

#include "scan/reduce.h"

/* Cells of one line that agree on every bin. */
typedef struct {
    uint32_t first, count; /* once they are sorted */
    uint32_t cell;         /* where one of them was before */
} BinRun;

typedef struct {
    Values bins[MAX_BINS]; /* of each cell; NULL is a number of its own */
    BinRun *runs;
    size_t run_count, sorted;

    Arena *arena;
    uint32_t *codes;  /* of each cell: all of its bins in one; 0 if it is dropped */
    uint32_t *tally;  /* for each code; zeros between lines */
    int64_t *sources; /* of each sorted cell; NULL if there is no measure to sort */
    bool moves_cells; /* not so with the spans of a rising time */
} Binning;

/* Takes a whole block, with the inputs of the bins. All dies with the arena. */
Status bins_start(const Reduction *reduction, Run block, Arena *arena, Binning *out, Error *err);
/* Adds the runs of a line. */
void bins_sort_line(Binning *binning, size_t first, size_t count);
/* Puts the cells of a measure's input in the order of the runs. */
Status bins_arrange(const Binning *binning, Values *input, Error *err);

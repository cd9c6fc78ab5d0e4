/* bins.h: keys that change from cell to cell, such as floor(sst). Each line of a block is sorted by
 * them, which leaves runs that fold like any other line. Where those would be short, it is sorted
 * by tiles of neighbouring bins instead, and each run is scattered over the groups of its tile.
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

/* Four bits for each bin: a tile is 2 to that power wide. 0 is no tiles. */
typedef uint32_t TileShape;

size_t tile_size(TileShape shape);

typedef struct {
    int32_t least, greatest; /* of those that are not NULL */
} BinExtremes;

typedef struct {
    Values bins[MAX_BINS]; /* of each cell, or its tile; NULL is a number of its own */
    BinExtremes extremes[MAX_BINS];
    TileShape shape;
    uint32_t *places; /* of each cell within its tile */
    BinRun *runs;
    size_t run_count, sorted;

    Arena *arena;
    const Reduction *reduction;
    Run block;
    uint32_t *codes;  /* of each cell: all of its bins in one; 0 if it is dropped */
    uint32_t *tally;  /* for each code; zeros between lines */
    int64_t *sources; /* of each sorted cell; NULL if nothing needs them */
    bool moves_cells; /* not so with the spans of a rising time */
} Binning;

/* Takes a whole block, with the inputs of the bins. All dies with the arena. */
Status bins_load(const Reduction *reduction, Run block, Arena *arena, Binning *out, Error *err);
/* One that suits the block's bins; never 0. */
TileShape bins_tile_shape(const Binning *binning);
/* Makes ready to sort, with no runs. It may be called again after a shape of 0. */
Status bins_start(Binning *binning, TileShape shape, Error *err);
/* Adds the runs of a line. */
void bins_sort_line(Binning *binning, size_t first, size_t count);
/* Puts the cells of a measure's input in the order of the runs. */
Status bins_arrange(const Binning *binning, Values *input, Error *err);

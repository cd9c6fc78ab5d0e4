/* overview.h: what SUMMARIZE tells of each column, from one scan in which a column is read over its
 * own axes only. */
#pragma once

#include "scan/scan.h"

typedef struct {
    uint64_t count, distinct; /* of cells that are not NULL */
    Scalar least, greatest;   /* if there are any, and they are no lists */
    double sum, squares;      /* of numbers; the squares are about their mean */
} ColumnOverview;

typedef struct {
    uint64_t rows;
    ColumnOverview *columns; /* for each of those that the options name */
} Overview;

/* The predicate is applied in full. *out dies with the arena. ST_INVALID means that the engine must
 * do it: the predicate fails on some row, or the distinct values outgrow their share of memory. */
Status overview_take(ScanOptions options, Arena *arena, Overview *out, Error *err);

/* tiling.h: the shape of a block of ordered windows. A long one reads few steps twice, and a wide
 * one few chunks, but both must fit in memory. */
#pragma once

#include "array/dataset.h"

typedef struct {
    size_t rank, order_axis;
    uint64_t lengths[MAX_RANK];
    uint64_t granule[MAX_RANK]; /* what is decoded at once */
    int64_t before, after;      /* the steps that frames reach */
    uint64_t files, cell_bytes, most_bytes;
} Tiling;

/* False if every shape that fits would take longer than the engine. */
bool tiling_choose(const Tiling *tiling, uint64_t *out);

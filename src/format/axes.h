/* axes.h: collecting a dataset's dimensions, for formats whose axes may have no name. */
#pragma once

#include "array/dataset.h"

#define NO_DIMENSION UINT32_MAX

/* Dimensions by keys of the format's choosing. Free `known` at the end. */
typedef struct {
    Dataset *dataset;
    Arena *scratch;
    Map known;
} Axes;

/* A position in the dataset's dimensions, or NO_DIMENSION. */
uint32_t axes_find(const Axes *axes, const void *key, size_t size);
/* Appends a dimension. A NULL name stands for a failed allocation. */
Status axes_add(Axes *axes, Dimension dimension, const void *key, size_t size, Error *err);
/* Gives the newest dimension another key, unless an older one has it. */
Status axes_alias(Axes *axes, const void *key, size_t size, Error *err);

/* Sets dimensions[axis] for an axis with no name. Equal lengths align across the dataset, as
 * phony_len_<length>. An axis that is empty, unlimited or a variable's second of its length aligns
 * only within its group, which is told by the pointer, as phony_dim_<number>. */
Status axes_name(Axes *axes, const void *group, uint64_t length, bool is_unlimited,
                 uint32_t *dimensions, size_t axis, Error *err);

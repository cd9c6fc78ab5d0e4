/* netcdf_file.h: a NetCDF-4 file that is being written through netCDF-C, with a variable for each
 * column of a spooled result. The library's lock is held for one step at a time. */
#pragma once

#include "query/output/spool.h"

enum { MOST_DIMENSIONS = 16 };

/* The dimensions of every variable that is no coordinate. */
typedef struct {
    size_t rank;
    size_t lengths[MOST_DIMENSIONS];
    const size_t *columns; /* the coordinate of each; NULL for the one dimension `obs` */
} Shape;

typedef struct NetcdfFile NetcdfFile;

typedef Status NetcdfFill(void *context, NetcdfFile *file, Error *err);

/* Defines the file, has `fill` write every cell, and makes it the output. */
Status netcdf_write(const Spool *spool, const Shape *shape, NetcdfFill *fill, void *context,
                    Error *err);
/* Writes cells of a column's spooled type from position `first` on, in C order. It changes them. */
Status netcdf_put(NetcdfFile *file, size_t column, uint64_t first, Values *cells, Arena *arena,
                  Error *err);
/* Writes a column whose rows are its cells in order. */
Status netcdf_put_rows(NetcdfFile *file, size_t column, Error *err);

/* The axis whose coordinate a column is, or else the rank. */
static inline size_t shape_axis_of(const Shape *shape, size_t column) {
    size_t axis = shape->columns ? 0 : shape->rank;
    while (axis < shape->rank && shape->columns[axis] != column) axis++;
    return axis;
}

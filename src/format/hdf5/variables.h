/* variables.h: HDF5's datasets as the model's variables and dimensions. */
#pragma once

#include "format/hdf5/attribute.h"
#include "format/hdf5/heap.h"
#include "format/hdf5/storage.h"

/* One of HDF5's datasets, under one of its names. */
typedef struct {
    const char *name;       /* with its group's path */
    const char *group_path; /* one pointer for each group */
    uint64_t address;
    const char *unsupported; /* if set, it has no axes and no members */
    size_t rank, member_count;
    uint64_t *shape;
    uint32_t unlimited_axes; /* a bit for each */
    Member *members;
    const Storage *storage; /* NULL if it will not be read */
    Attributes attributes;
    Conventions conventions;
} Array;

/* The address of the first scale that is attached to an axis; 0 if there is none. */
Status array_scale(File *file, GlobalHeap *heap, const Array *array, size_t axis, uint64_t *out);

/* Fills in the dataset's variables and dimensions. A partial one is left with no variables if an
 * axis has no name, since names are made up with an eye on all the others. */
Status variables_build(File *file, const Array *arrays, size_t count, bool is_netcdf,
                       Dataset *dataset);

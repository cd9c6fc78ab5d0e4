/* variables.h: HDF5's datasets as the model's variables and dimensions. */
#pragma once

#include "format/hdf5/attribute.h"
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

/* Fills in the dataset's variables and dimensions. */
Status variables_build(File *file, const Array *arrays, size_t count, bool is_netcdf,
                       Dataset *dataset);

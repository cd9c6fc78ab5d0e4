/* variables.h: HDF5's datasets as the model's variables and dimensions. */
#pragma once

#include "format/hdf5/attribute.h"
#include "format/hdf5/storage.h"

/* One of HDF5's datasets, under one of its names. What it points to dies with the dataset. */
typedef struct {
    const char *name;       /* with its group's path */
    const char *group_path; /* one pointer for each group */
    uint64_t address;
    const char *unsupported; /* if set, it has no storage and no members */
    const Storage *storage;
    StoredMember *members;
    size_t member_count;
    Attributes attributes;
    Conventions conventions;
    bool is_wanted;
} Array;

/* Fills in the dataset's variables and dimensions. */
Status variables_build(File *file, const Array *arrays, size_t count, bool is_netcdf,
                       Dataset *dataset);

/* attribute.h: an object's attributes, less those that only describe dimensions. */
#pragma once

#include "format/hdf5/header.h"

/* What the dimension scale and NetCDF-4 conventions say of an object. The bytes last as long as
 * the source, and are empty where the attribute is absent. */
typedef struct {
    bool is_scale;
    bool is_only_dimension; /* a scale that is no variable */
    bool marks_netcdf;
    bool ties_variables; /* see attribute_is_link */
    Bytes scale_lists;   /* for each axis, a variable-length cell of its scales' addresses */
    Bytes dimension_id;  /* of a scale */
    Bytes dimension_ids; /* for each axis, 4 bytes */
} Conventions;

typedef enum { KEEP_NONE, KEEP_STRUCTURAL, KEEP_ALL } Keeping;

typedef struct {
    Arena *arena; /* for the attributes */
    Keeping keeping;
    Buffer *found; /* scratch */
} AttributeOptions;

Status attributes_read(File *file, const Header *header, AttributeOptions options, Attributes *out,
                       Conventions *conventions);

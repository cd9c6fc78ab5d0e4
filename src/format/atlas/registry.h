/* registry.h: which datasets and columns a store has. Each layout tells it in its own way. */
#pragma once

#include <jansson.h>

#include "format/atlas/array_file.h"

#define MAX_REGISTRY_BYTES (UINT64_C(2) << 30)

/* A bundle's storage. Its `columns` lead to AtlasPlaces, and its `members` into its `names`. */
typedef struct {
    int footer_version;
    const char *globals; /* the column that holds the attributes of datasets */
} AtlasStore;

Status atlas_open_container(Bundle *bundle, Access *access, Error *err);
Status atlas_open_directory(Bundle *bundle, Access *access, Error *err);

Status atlas_begin_members(Bundle *bundle, size_t count, Error *err);
Status atlas_add_member(Bundle *bundle, Bytes name, Error *err);
/* The place of a column, added if it is new; NULL when out of memory. */
AtlasPlace *atlas_need_place(Bundle *bundle, Bytes name);

/* Works out the outline from every column. `schemas` has an item for each dataset: null if it is
 * deleted, else an object with the names of its "arrays" as keys and, where only declared
 * attributes count, its "global_attrs" and "array_attrs". */
Status atlas_sketch(Bundle *bundle, Access *access, const json_t *schemas, Error *err);

/* datasets.h: which files are datasets, and which table function reads each. */
#pragma once

#include "store/store.h"

/* What a folder stands for in read_parquet, read_csv and read_arrow. */
extern const Selector parquet_selector, csv_selector, arrow_selector;

typedef struct {
    Entry entry;
    const char *format; /* "nc", "zarr", "parquet", "odv"... */
} ListedDataset;

typedef struct {
    ListedDataset *items;
    size_t count;
} DatasetList;

/* The datasets of every format that a folder or glob names (the root for NULL), sorted by path,
 * from `offset` on and at most `limit` of them. *out dies with arena. */
Status datasets_list(Access *access, const char *pattern, uint64_t offset, uint64_t limit,
                     Arena *arena, DatasetList *out, Error *err);
/* "2024-05-01T12:00:00Z"; NULL when out of memory. */
const char *dataset_modified_text(const ListedDataset *dataset, Arena *arena);

/* The table function for a path or glob, such as "read_netcdf", by its ending or, where that does
 * not tell, by the first dataset that it names. *out dies with arena, and is NULL if there is none.
 */
Status dataset_reader(Access *access, const char *pattern, Arena *arena, const char **out,
                      Error *err);

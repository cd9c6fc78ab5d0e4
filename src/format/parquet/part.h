/* part.h: some row groups and columns of a Parquet file, as a file of their own. */
#pragma once

#include "format/parquet/footer.h"

typedef struct {
    const ParquetFooter *footer;
    RowGroup *groups;
    size_t count;
    bool *wanted; /* for each column; NULL for none */
} ParquetPart;

/* Both write to an empty file. Here the wanted chunks keep their offsets, and the rest is holes. */
Status parquet_copy_part(Source *source, const ParquetPart *part, int file, Error *err);
/* Here the groups become one, without statistics, whose chunks have a dictionary for each group.
 * The format allows only one, but the engine takes each as it comes. Copies groups that do not
 * join. */
Status parquet_join_part(Source *source, const ParquetPart *part, int file, Error *err);

/* footer.h: as much of a Parquet footer as it takes to merge files and to fetch parts of them.
 * The engine decodes the data. */
#pragma once

#include "codec/codec.h"
#include "store/source.h"

typedef struct {
    const char *name;
    size_t first_leaf, leaf_count; /* its chunks in a row group */
    bool is_null;                  /* it has no type, since it holds no value */
} ParquetColumn;

typedef struct {
    Bytes encoded;
    uint64_t rows, plain_size;
    Extent *chunks; /* for each leaf */
} RowGroup;

/* Borrows from the source until source_close, and dies with the arena. */
typedef struct {
    Bytes schema; /* encoded, so that files with equal bytes have equal columns */
    ParquetColumn *columns;
    size_t column_count, leaf_count;
    uint64_t rows;
    RowGroup *groups;
    size_t group_count;
    Bytes before_rows, after_groups; /* the rest of the encoded footer */
} ParquetFooter;

/* Reads the schema and the number of rows, which lie at the footer's start. */
Status parquet_read_schema(Source *source, Arena *arena, ParquetFooter *out, Error *err);
/* Also reads the row groups. */
Status parquet_read_footer(Source *source, Arena *arena, ParquetFooter *out, Error *err);

/* The most that a page claims to hold once decompressed, of those that are reached by `deadline`,
 * which is of clock_steady. Damage ends the search. */
uint64_t parquet_largest_page(Source *source, int64_t deadline);

/* Writes to an empty file a Parquet file with some of the row groups. The chunks of wanted columns
 * are copied to the offsets that they had, and the rest is holes. `wanted` is NULL for none. */
Status parquet_copy_part(Source *source, const ParquetFooter *footer, const RowGroup *groups,
                         size_t count, const bool *wanted, int file, Error *err);

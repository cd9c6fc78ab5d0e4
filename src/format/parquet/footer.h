/* footer.h: as much of a Parquet footer as it takes to merge files and to fetch parts of them.
 */
#pragma once

#include "array/type.h"
#include "codec/codec.h"
#include "store/source.h"

typedef struct {
    const char *name;
    size_t first_leaf, leaf_count; /* its chunks in a row group */
    bool is_nested;                /* a row may have any number of values */
    bool is_null;                  /* it has no type, since it holds no value */
    /* Of its cells, if they are flat and mean just what is stored; else TYPE_COUNT. */
    Type type;
    uint8_t stored_type;
    bool is_optional, is_date, is_utc;
} ParquetColumn;

typedef struct {
    Extent extent;
    uint64_t values, plain_size;
    uint32_t encodings; /* a bit for each */
    uint8_t type, codec;
} Chunk;

typedef struct {
    Bytes encoded;
    uint64_t rows, plain_size;
    Chunk *chunks; /* for each leaf */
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

/* Reads the schema and the numbers of rows and groups, which lie at the footer's start. */
Status parquet_read_schema(Source *source, Arena *arena, ParquetFooter *out, Error *err);
/* Also reads the row groups. */
Status parquet_read_footer(Source *source, Arena *arena, ParquetFooter *out, Error *err);

/* The most that a page claims to hold once decompressed, of those that are reached by `deadline`,
 * which is of clock_steady. Damage ends the search. */
uint64_t parquet_largest_page(Source *source, int64_t deadline);

/* Whether the bytes are whole pages that hold so many values, with any dictionary first. */
bool parquet_pages_hold(Bytes pages, uint64_t values);

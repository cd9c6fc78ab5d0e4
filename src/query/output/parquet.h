/* parquet.h: the parts of the Parquet writer. The engine has one too, but it runs our scans' rows
 * through one core, and only into a file. Numbers in thrift_* calls are those of parquet.thrift. */
#pragma once

#include "query/output/writer.h"

typedef enum {
    PHYSICAL_BOOLEAN,
    PHYSICAL_INT32,
    PHYSICAL_INT64,
    PHYSICAL_FLOAT = 4,
    PHYSICAL_DOUBLE,
    PHYSICAL_BYTES,
    PHYSICAL_FIXED_BYTES,
} Physical;

enum { ENCODING_PLAIN = 0, ENCODING_RLE = 3, MOST_NESTING = 32 };

/* The way from a column of the result down to one that has no children. */
typedef struct {
    size_t steps[MOST_NESTING + 1]; /* the column's position, then a child's at each level */
    int depth;                      /* steps after the first */
    int definition, repetition;     /* the highest levels */
} LeafPath;

/* What Parquet stores as one column. */
typedef struct {
    const Column *column;
    Physical physical;
    LeafPath path;
    Bytes names; /* path_in_schema, as a Thrift list's items */
    size_t name_count;
    bool is_coordinate; /* of a point, which is NULL also if the column at `other` is */
    size_t other;
} Leaf;

typedef struct {
    Buffer elements; /* SchemaElements */
    size_t element_count;
    Leaf *leaves;
    size_t leaf_count;
} ParquetSchema;

/* `point` is NULL, or the positions of the x and y of a last column `geometry`. The caller frees
 * out->elements, also on failure; the rest dies with the output's arena. */
Status parquet_schema(Output *output, const size_t *point, ParquetSchema *out, Error *err);

/* One leaf's cells in one batch. Zero-initialise to start; reuse it to keep its memory. */
typedef struct {
    Buffer repetitions, definitions; /* a byte for each entry */
    Buffer values;                   /* PLAIN, of the entries that are not NULL */
    Buffer text, page, packed;
    Codecs codecs;
} PageScratch;

/* What the footer says of one page or several. */
typedef struct {
    uint64_t entries, nulls, plain_size, size;
    uint8_t bounds[2][8];
    size_t bound_size; /* 0 if there are none */
} PageSummary;

/* Appends a leaf's cells in a batch as one compressed data page, with its header. */
Status parquet_page(const Output *output, const Leaf *leaf, Batch *batch, PageScratch *scratch,
                    PageSummary *summary, Error *err);
void page_summary_add(const Leaf *leaf, PageSummary *total, const PageSummary *page);
void page_scratch_free(PageScratch *scratch);

typedef struct {
    const size_t *point;           /* as for parquet_schema */
    const char *const (*pairs)[2]; /* the file's keys and values */
    size_t pair_count;
} ParquetOptions;

Status parquet_write(Output *output, const ParquetOptions *options, Error *err);

/* csv.h: delimited tables as people save them. A cell that does not fit its column is an error,
 * never rounded or cut. */
#pragma once

#include "array/type.h"
#include "format/text/guess.h"
#include "format/text/stream.h"

enum { CSV_MAX_COLUMNS = 100000 };

typedef enum { HEADER_DETECTED, HEADER_PRESENT, HEADER_ABSENT } CsvHeader;

/* What to do with a last row that starts with "Total". */
typedef enum { TOTALS_REFUSED, TOTALS_SKIPPED, TOTALS_KEPT } CsvTotals;

/* What the user has said of the files. Where a member is 0, the files decide. */
typedef struct {
    Punctuation punctuation; /* the quote is never detected */
    char point, comment;
    DateOrder order;
    CsvHeader header;
    int64_t skip;         /* lines before the header or the data; negative to detect them */
    uint64_t sample_rows; /* that decide the types */
    size_t name_count;    /* how many columns the user has named */
    const char *encoding;
    const Span *missing; /* cells that are NULL, besides empty ones */
    size_t missing_count;
    bool pads_short_rows;
    CsvTotals totals;
} CsvOptions;

typedef struct {
    const char *name; /* "" if the header has none */
    CellKind kind;
    char point;      /* 0 if it is unclear, so that a number with a separator is an error */
    bool has_groups; /* so that 1,234 is in no doubt */
    DateOrder order;
} CsvColumn;

typedef struct {
    const CsvOptions *options;
    Punctuation punctuation;
    uint64_t start; /* of the data in the text */
    CsvColumn *columns;
    size_t column_count;
    bool has_spaced_delimiters; /* "a, b" */
    bool has_missing_words;     /* NA stands among numbers, so it is missing among text too */
    bool quotes_numbers;        /* so that quotes do not mark text */
    uint64_t estimated_rows;
} CsvLayout;

/* Finds the layout from the start of a file. *out borrows the options and dies with arena. The pool
 * may be NULL. */
Status csv_inspect(Source *source, const CsvOptions *options, Pool *pool, Arena *arena,
                   CsvLayout *out, Error *err);

/* Whole records. Zero-initialise to start; reuse it to keep its memory. */
typedef struct {
    Buffer text;
    uint64_t offset; /* in the file's text */
    Records records;
    bool is_split, is_last;
} CsvBlock;

void csv_block_free(CsvBlock *block);

/* Cuts a file into blocks, which threads may then parse at once. */
typedef struct {
    Source *source;
    const CsvLayout *layout;
    TextStream *stream;
    Buffer ahead; /* read, but not yet in a block */
    uint64_t offset;
    size_t block_size;
} CsvReader;

/* Borrows both. Blocks grow with the columns that are wanted. Close *out also on failure. */
Status csv_reader_open(Source *source, const CsvLayout *layout, size_t wanted_columns,
                       CsvReader *out, Error *err);
void csv_reader_close(CsvReader *reader);
/* The block's text is empty at the end. */
Status csv_reader_next(CsvReader *reader, CsvBlock *block, Error *err);

/* Splits a block, and keeps as its records just the rows of data. */
Status csv_block_rows(const CsvReader *reader, CsvBlock *block, Error *err);

/* Cells as the engine lays them out: bool, int64_t, uint64_t, double, int32_t days, int64_t
 * microseconds or Text. */
typedef struct {
    void *data;
    size_t width;
    uint64_t *valid; /* a bit for each row; NULL if all are valid */
} CsvCells;

/* Parses a column as any kind but CELLS_EMPTY. *out borrows the block and dies with arena. */
Status csv_block_cells(const CsvReader *reader, const CsvBlock *block, size_t column, CellKind kind,
                       Arena *arena, CsvCells *out, Error *err);

/* rows.h: JSON rows as columns. A first pass checks a text before it is acknowledged, and finds its
 * shape. A second, when the table has been widened to fit that, gives its values. */
#pragma once

#include "engine/append.h"
#include "ingest/scanner.h"

/* PostgreSQL's limit on names, and room below its limit on columns. */
enum { LONGEST_NAME = 63, MOST_COLUMNS = 1500 };

#define ROW_ID "row_id"
#define INSERT_TIME "insert_timestamp"

/* What a column's values were, as a set. */
enum {
    SEEN_BOOLEAN = 1,
    SEEN_INTEGER = 2,
    SEEN_LONG = 4, /* an integer that a double would round */
    SEEN_FRACTION = 8,
    SEEN_SMALL = 16, /* a number that is no time, since it would be before 2000 */
    SEEN_TIME = 32,
    SEEN_JSON = 64,
    SEEN_TEXT = 128,
};

/* The narrowest type that holds both what a column has and what was seen. */
FieldType type_widen(FieldType type, unsigned seen);

/* A key, or the name of a database or a table, as SQL gets it. */
Status name_normalize(Span given, char out[LONGEST_NAME + 1], Error *err);

/* A shape has, for each column with a value, a byte of SEEN_ bits, its name and a NUL. */
typedef struct {
    unsigned seen;
    const char *name;
} ShapeColumn;

bool shape_next(Span *shape, ShapeColumn *out);

/* A NUL follows the text. Appends its shape. Text with no rows is ST_OK. */
Status rows_survey(Span text, Buffer *shape, uint64_t *rows, Error *err);

/* The member that is expected at a place in a row. */
typedef struct {
    Lead lead;
    struct Key *key;
} Guess;

/* The keys that a pass has met. */
typedef struct {
    Map by_spelling;
    Arena arena;
    Guess first;
} Keys;

/* Gives the rows of texts that have been surveyed, which must last as long as it does. Set the
 * slice, with its columns, and zero the rest. Keys that have no column there are passed over. */
typedef struct {
    Slice *slice;
    Scanner scanner;
    SliceColumn *stamps;
    int64_t arrived;
    Keys keys;
    Arena texts; /* of the slice */
} RowReader;

/* Turns to another text. The column INSERT_TIME gets `arrived`. */
void row_reader_start(RowReader *reader, Span text, int64_t arrived);
/* Adds rows to the slice. The text has ended if that is not full afterwards. */
Status row_reader_fill(RowReader *reader, Error *err);
/* Empties the slice. */
void row_reader_clear(RowReader *reader);
void row_reader_free(RowReader *reader);

/* An ISO 8601 date, perhaps with a time and a zone, in microseconds of UTC. */
bool text_to_time(Span text, int64_t *out);
/* A number of seconds, or of thousandths, millionths or billionths, as its size tells. */
bool epoch_to_time(Span number, int64_t *out);

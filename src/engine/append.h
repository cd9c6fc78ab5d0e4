/* append.h: rows from memory into a table, within the session's transaction. */
#pragma once

#include "engine/engine.h"
#include "format/text/records.h"

/* A value of a column's type. Times count microseconds, and booleans are 0 or 1. */
typedef enum {
    FIELD_NONE,
    FIELD_BOOLEAN,
    FIELD_INTEGER,
    FIELD_DOUBLE,
    FIELD_TIME,
    FIELD_JSON,
    FIELD_TEXT,
    FIELD_TYPES
} FieldType;

enum { SLICE_ROWS = 2048 };

/* A column of up to SLICE_ROWS rows. Only those that are present have a value. */
typedef struct {
    const char *name;
    FieldType type;
    bool is_present[SLICE_ROWS];
    union {
        int64_t integers[SLICE_ROWS];
        double doubles[SLICE_ROWS];
        Span texts[SLICE_ROWS]; /* valid UTF-8 */
    };
} SliceColumn;

typedef struct {
    SliceColumn *columns;
    size_t column_count, rows;
} Slice;

typedef struct Appender Appender;

/* `table` is SQL. Takes only the names and types of `layout`; the engine casts to the table's. */
Status appender_open(Session *session, const char *table, const Slice *layout, Appender **out,
                     Error *err);
Status appender_add(Appender *appender, const Slice *slice, Error *err);
/* Writes what it still holds if `outcome` is ST_OK, and else returns that. Accepts NULL on failure.
 */
Status appender_close(Appender *appender, Status outcome, Error *err);

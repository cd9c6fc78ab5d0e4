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

/* Rows, a slice at a time. The columns' names and types are set from the start. */
typedef struct SliceSource {
    Slice slice;
    /* Puts the next rows in the slice, and none at the end. May be called on any thread. */
    Status (*next)(struct SliceSource *source, Error *err);
} SliceSource;

/* `table` is SQL. The engine casts to its types. */
Status session_append(Session *session, const char *table, SliceSource *source, Error *err);
/* Drops up to that many bytes of stored tables from memory, the least recently used first. ST_LIMIT
 * while more sessions are open than those known to be idle, since their statements could fail. */
Status engine_shed(Engine *engine, size_t idle_sessions, uint64_t bytes, Error *err);

/* foreign.h: a table in another system, as the engine reads it. The engine writes the SELECT, with
 * the columns and filters of its plan, and takes Arrow batches back. Its own filters stay, so the
 * remote may send too many rows but never too few. */
#pragma once

#include "engine/engine.h"
#include "wire/ipc_schema.h"

/* Its one argument is text that only the ForeignLookup understands. */
#define FOREIGN_FUNCTION "pharos_foreign"

typedef enum {
    FOREIGN_BOOLEAN,      /* true */
    FOREIGN_EXACT,        /* -12.50, for a column of integers or decimals */
    FOREIGN_REAL,         /* a finite DOUBLE in 17 digits, to which the column widens exactly */
    FOREIGN_TEXT,         /* without quotes; compared byte by byte */
    FOREIGN_DATE,         /* 2021-06-01, in the years 1 to 9999 */
    FOREIGN_TIMESTAMP,    /* 2021-06-01 12:00:00.000000; a column of dates may meet one */
    FOREIGN_TIMESTAMP_TZ, /* the same, in UTC */
} ForeignKind;

/* A column is compared with a constant, which is never NULL. */
typedef struct {
    size_t column;
    const char
        *comparison; /* = <> < <= > >=; each item of IN has the first, of NOT IN the second */
    ForeignKind kind;
    const char *value;
} ForeignTest;

typedef struct {
    IpcField field;
    /* In the remote's SQL. The second is NULL if no filter on it may be sent, IS NULL included. */
    const char *selected, *compared;
    bool gains_nulls; /* some of its values are NULL only here, so IS NULL is not sent */
} ForeignColumn;

/* Borrowed until the stream's next call. No array has an offset, and text is valid UTF-8. */
typedef struct {
    const ArrowArray *rows; /* a struct with a child for each selected column; NULL at the end */
    const IpcField *layout; /* a struct, if they are laid out otherwise than their fields say */
} ForeignBatch;

typedef struct ForeignTable ForeignTable;

/* A table may have several streams at once, each on any one thread at a time. Whatever waits must
 * poll the Access for cancellation. The engine puts the table's label before each message. */
typedef struct {
    /* Appends the value as SQL. False if the remote's comparison might drop a row that ours keeps,
     * in which NaN is above all numbers and -0 equals 0. */
    bool (*write_value)(const ForeignTable *table, const ForeignTest *test, Buffer *sql);
    /* With no columns, `sql` selects the number 1 and only the batches' lengths count. *stream is
     * passed to `stop` unless it is NULL, also on failure. */
    Status (*start)(ForeignTable *table, const char *sql, const size_t *columns, size_t count,
                    void **stream, Error *err);
    Status (*next)(void *stream, ForeignBatch *out, Error *err);
    void (*stop)(void *stream);
    void (*close)(ForeignTable *table);
} ForeignDriver;

/* A driver embeds it at the start of its own state. */
struct ForeignTable {
    const ForeignDriver *driver;
    const char *label; /* names it to any user, so it holds no credentials */
    const char *from;  /* its name in the remote's SQL */
    bool is_statement; /* `from` is a whole query, to be sent as it is for all its columns */
    const ForeignColumn *columns;
    size_t column_count;
    uint64_t rows; /* an estimate; 0 if there is none */
};

/* Called once in a statement for each distinct argument. The engine closes *out. */
typedef Status ForeignLookup(const char *argument, Access *access, ForeignTable **out, Error *err);
/* Call before the engine is shared between threads. */
void engine_set_foreign(Engine *engine, ForeignLookup *lookup);

/* A field without children, from its format in the Arrow C data interface. Borrows both. */
static inline IpcField foreign_field(const char *name, const char *format) {
    return (IpcField){.schema = {.format = format, .name = name, .flags = ARROW_FLAG_NULLABLE},
                      .type = arrow_type_parse(format)};
}

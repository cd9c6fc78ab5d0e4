/* odv.h: ODV spreadsheets, as Ocean Data View and SeaDataNet write them. Only for this folder.
 *
 * Lines that start with // are comments, some of which declare variables. The first other line has
 * the labels. A station's own fields may be blank on every row but its first. */
#pragma once

#include "array/dataset.h"
#include "format/text/records.h"

typedef enum {
    ODV_UNITS,
    ODV_QF_SCHEMA,
    ODV_COMMENT,
    ODV_PARAMETER_URN,
    ODV_UNIT_URN,
    ODV_NOTE_COUNT
} OdvNote;

typedef struct {
    const char *name;
    Span label;                 /* with its unit; only while opening */
    Span notes[ODV_NOTE_COUNT]; /* its attributes; only while opening */
    Type type;
    bool is_typed;       /* by its label or a declaration */
    bool is_placed;      /* they also say whether it is the station's */
    bool is_of_station;  /* so that a blank inherits */
    bool starts_station; /* a row that has it is a station's first */
    bool is_flag;
    size_t owner; /* of a flag; its own position if it has none */
    char point;
    bool has_groups; /* so that 1,234 is in no doubt */
} OdvColumn;

/* A run of whole lines. */
typedef struct {
    Extent extent; /* in the text */
    uint64_t first_row;
    Span station; /* the first line of the station that is open at its start */
    Bytes packed; /* its text in LZ4, where the file has no random access */
} OdvBlock;

enum { MAX_MISSING_INDICATORS = 16 };

typedef struct {
    char delimiter;
    OdvColumn *columns;
    size_t column_count;
    size_t key_end; /* after the last column that starts a station */
    double missing[MAX_MISSING_INDICATORS];
    size_t missing_count;
    OdvBlock *blocks;
    size_t block_count;
    uint64_t rows;
} Odv;

/* Reads the comments and labels at the start of the text. *size is where the data starts, or 0 if
 * the text ends before the labels do. Spans in the columns borrow the text. */
Status odv_read_header(Span text, bool is_whole, Arena *arena, Odv *out, size_t *size, Error *err);
/* Settles from the first rows what the header has left open. */
void odv_settle_columns(Odv *odv, const Records *rows);

/* Whether a line is neither a comment nor blank. */
bool odv_holds_data(Span line);
/* How many of these whole lines hold data. */
size_t odv_count_rows(Span text);
/* Splits whole lines, and keeps as records just the `count` that hold data. On failure rows->used
 * is where the fault is. */
Status odv_split(const Odv *odv, Span text, size_t count, Records *rows, Error *err);
/* The last line that starts a station; out->at is NULL if there is none. */
Status odv_find_last_station(const Odv *odv, Span text, Records *scratch, Span *out, Error *err);

static inline Span odv_cell(const Records *rows, Record row, size_t column) {
    return span_bare(record_field(rows, row, column), '"');
}

static inline bool odv_starts_station(const Odv *odv, const Records *rows, Record row) {
    if (record_starts_empty(rows, row, odv->key_end)) return false;
    for (size_t c = 0; c < odv->key_end; c++)
        if (odv->columns[c].starts_station && odv_cell(rows, row, c).size) return true;
    return false;
}

VariableRead odv_read;
/* What a missing cell of this type holds; NULL where that is NaN. */
const void *odv_fill(Type type);

/* column.h: the types and cells of Arrow arrays as the engine gives them. */
#pragma once

#include <string.h>

#include "base/arena.h"
#include "codec/codec.h"
#include "wire/arrow_type.h"

typedef enum {
    COLUMN_NULL = 1,
    COLUMN_BOOL,
    COLUMN_INT,
    COLUMN_UINT,
    COLUMN_FLOAT,
    COLUMN_DECIMAL,
    COLUMN_DATE,
    COLUMN_TIME,
    COLUMN_TIMESTAMP,
    COLUMN_INTERVAL,
    COLUMN_TEXT,
    COLUMN_BLOB,
    COLUMN_ENUM, /* unsigned positions in a dictionary of text, which is its one child */
    COLUMN_LIST, /* from here on, values lie in children */
    COLUMN_FIXED_LIST,
    COLUMN_MAP,
    COLUMN_STRUCT,
    COLUMN_UNION,
} ColumnKind;

typedef struct Column {
    const char *name;
    ColumnKind kind;
    int width;        /* bytes in a value or an offset; items in a fixed list */
    int scale;        /* digits after the point, of a decimal or of a time's seconds */
    int precision;    /* of a decimal */
    const char *zone; /* of a timestamp, or NULL */
    struct Column *children;
    size_t child_count;
} Column;

/* *out borrows from the schema, and dies with arena. */
Status column_parse(const ArrowSchema *schema, Arena *arena, Column *out, Error *err);

static inline bool column_is_number(const Column *column) {
    return column->kind >= COLUMN_INT && column->kind <= COLUMN_DECIMAL;
}

/* A place in an array. `at` counts from the start of its buffers, so it includes the offset. */
typedef struct {
    const Column *column;
    const ArrowArray *array;
    int64_t at;
} Cell;

static inline Cell cell_child(Cell parent, size_t child, int64_t index) {
    const ArrowArray *array = parent.array->children[child];
    return (Cell){&parent.column->children[child], array, array->offset + index};
}

/* A cell of a result's rows. Those of the following rows come with cell.at++. */
static inline Cell cell_of(const Column *columns, const ArrowArray *part, size_t column,
                           int64_t row) {
    const ArrowArray *array = part->children[column];
    return (Cell){&columns[column], array, array->offset + part->offset + row};
}

/* The member that a union's cell holds. */
static inline Cell cell_member(Cell cell) {
    return cell_child(cell, ((const uint8_t *)cell.array->buffers[0])[cell.at], cell.at);
}

static inline bool cell_is_null(Cell cell) {
    while (cell.column->kind == COLUMN_UNION) cell = cell_member(cell);
    if (cell.column->kind == COLUMN_NULL) return true;
    return cell.array->null_count && !bit_get(cell.array->buffers[0], cell.at);
}

/* Whether this cell and the following ones are known to be free of NULLs. */
static inline bool cells_are_valid(Cell first) {
    ColumnKind kind = first.column->kind;
    return !first.array->null_count && kind != COLUMN_NULL && kind != COLUMN_UNION;
}

static inline const void *cell_value(Cell cell) {
    return (const char *)cell.array->buffers[1] + cell.at * cell.column->width;
}

/* The value, or the offset, of a column whose width is up to 8. */
static inline uint64_t cell_bits(Cell cell) {
    const void *value = cell_value(cell);
    switch (cell.column->width) {
    case 1: return *(const uint8_t *)value;
    case 2: return *(const uint16_t *)value;
    case 4: return *(const uint32_t *)value;
    default: return *(const uint64_t *)value;
    }
}

static inline int64_t cell_signed(Cell cell) {
    int spare = 64 - 8 * cell.column->width;
    return (int64_t)(cell_bits(cell) << spare) >> spare;
}

static inline __int128 cell_decimal(Cell cell) {
    __int128 value;
    memcpy(&value, cell_value(cell), sizeof value);
    return value;
}

/* Where a text's bytes, or the items of any kind of list, begin and end. */
static inline void cell_range(Cell cell, int64_t *start, int64_t *end) {
    bool is_fixed = cell.column->kind == COLUMN_FIXED_LIST;
    *start = is_fixed ? cell.at * cell.column->width : cell_signed(cell);
    cell.at++;
    *end = is_fixed ? cell.at * cell.column->width : cell_signed(cell);
}

/* Of text, a blob or an enum. */
static inline Bytes cell_bytes(Cell cell) {
    if (cell.column->kind == COLUMN_ENUM) {
        const ArrowArray *words = cell.array->dictionary;
        cell = (Cell){cell.column->children, words, words->offset + (int64_t)cell_bits(cell)};
    }
    int64_t start, end;
    cell_range(cell, &start, &end);
    if (start == end) return (Bytes){(const uint8_t *)"", 0};
    return (Bytes){(const uint8_t *)cell.array->buffers[2] + start, (size_t)(end - start)};
}

/* 1 or 0 for this cell and each that follows, by whether it has a value. */
void cells_presence(Cell first, size_t count, uint8_t *out);
/* Of any column_is_number. */
double cell_double(Cell cell);

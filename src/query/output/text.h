/* text.h: cells as text, for every format that is made of it. */
#pragma once

#include "query/output/column.h"
#include "query/output/digits.h"

/* Whether its cells are short, and hold nothing that a format would have to quote or escape. */
static inline bool column_is_plain(const Column *column) {
    return column->kind < COLUMN_TEXT;
}

/* A cell of a plain column that is not NULL, in at most DIGITS_ROOM bytes. Returns the end. */
char *put_plain(char *at, Cell cell);

/* The last cell that a column printed. Coordinates repeat for many rows, and copying is cheaper. */
typedef struct {
    uint64_t bits;
    size_t size; /* 0 at first */
    char text[32];
} LastCell;

static inline char *put_plain_again(char *at, Cell cell, LastCell *last) {
    if (cell.column->width < 4 || cell.column->width > 8) return put_plain(at, cell);
    uint64_t bits = cell_bits(cell);
    if (bits == last->bits && last->size) {
        memcpy(at, last->text, sizeof last->text);
        return at + last->size;
    }
    char *end = put_plain(at, cell);
    /* Kept on its second sight, so that a column that never repeats pays nothing. */
    bool is_kept = bits == last->bits && (size_t)(end - at) <= sizeof last->text;
    if (is_kept) memcpy(last->text, at, sizeof last->text);
    last->size = is_kept ? (size_t)(end - at) : 0;
    last->bits = bits;
    return end;
}

/* Makes room for `size` more bytes without adding them; NULL on failure. */
static inline char *text_reserve(Buffer *out, size_t size) {
    if (out->capacity - out->size <= size) {
        if (!buffer_extend(out, size)) return NULL;
        out->size -= size;
    }
    return (char *)out->data + out->size;
}

/* Adds what was written from text_reserve's result up to `end`. */
static inline void text_commit(Buffer *out, const char *end) {
    out->size = (size_t)(end - (const char *)out->data);
}

/* Any cell: nothing for NULL, hexadecimal for a blob and JSON for a nested value. It lies in the
 * array or in `scratch`, whose failure the caller checks. */
Bytes cell_text(Cell cell, Buffer *scratch);

/* JSON has no NaN or infinity, so those are strings. */
void cell_append_json(Buffer *out, Cell cell);
void text_append_json(Buffer *out, Bytes text);

static inline Bytes bytes_of(const char *text) {
    return (Bytes){(const uint8_t *)text, strlen(text)};
}

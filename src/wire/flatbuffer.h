/* flatbuffer.h: as much of FlatBuffers as Arrow's metadata needs. */
#pragma once

#include "base/cursor.h"
#include "codec/codec.h"

/* Writing goes from the root down. A link is the position of an offset that is yet to be filled,
 * and each function that takes one appends an object and points the link at it. The buffer must
 * hold the root's link at a multiple of 8. */

size_t flat_add_root(Buffer *out);
/* Every field gets 8 bytes, which a little-endian reader may take at any width. Bit i of `present`
 * says whether field i is set. Returns the position of the first field. */
size_t flat_add_table(Buffer *out, size_t link, const int64_t *fields, size_t count,
                      unsigned present);
/* Copies the items, or zeroes them if `items` is NULL. Returns the position of the first. */
size_t flat_add_vector(Buffer *out, size_t link, const void *items, size_t count, size_t size);
void flat_add_string(Buffer *out, size_t link, Bytes text);

static inline size_t flat_field_link(size_t first_field, size_t field) {
    return first_field + 8 * field;
}

/* Reading is checked, and failure is sticky: from the first on, tables and vectors are empty. */

typedef struct {
    Bytes bytes;
    bool failed;
} Flat;

/* An absent table has position 0, and gives the default for every field. */
typedef struct {
    Flat *flat;
    size_t position;
} FlatTable;

typedef struct {
    Flat *flat;
    size_t position, count; /* the items lie inside the bytes */
} FlatVector;

FlatTable flat_root(Flat *flat);
/* A signed field of `width` bytes. */
int64_t flat_integer(FlatTable table, size_t field, size_t width, int64_t fallback);
FlatTable flat_table(FlatTable table, size_t field);
FlatVector flat_vector(FlatTable table, size_t field, size_t item_size);
Bytes flat_string(FlatTable table, size_t field);
/* An item of a vector of tables, whose items have 4 bytes. */
FlatTable flat_table_at(FlatVector vector, size_t index);
/* The items of a vector of scalars or structs. */
Cursor flat_items(FlatVector vector, size_t item_size);

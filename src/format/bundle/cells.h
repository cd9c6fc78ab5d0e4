/* cells.h: cells of any type, on their way to and from a store. */
#pragma once

#include "array/type.h"

uint64_t values_count_nulls(const Values *values);
/* Between numbers, booleans and times, which count as their ticks. A fraction is dropped for an
 * integer. False if the result is out of range. */
bool scalar_convert(Type from, Scalar cell, Type to, Scalar *out);

/* Copies stored bytes into a cell, and makes them valid UTF-8 unless it is a blob. False when out
 * of memory. */
static inline bool cell_copy_text(Arena *arena, Type type, const uint8_t *bytes, uint32_t size,
                                  Text *out) {
    /* Quality flags come by the million. */
    if (size == 1 && bytes[0] < 0x80) {
        *out = (Text){.size = 1, .bytes = {(char)bytes[0]}};
        return true;
    }
    return text_copy(arena, (const char *)bytes, size, out) &&
           (type == TYPE_BLOB || text_make_utf8(arena, out));
}

/* The bytes of all the text, with `blank` for each missing cell. */
uint64_t text_cells_size(const Values *values, const Text *blank);
/* Writes that text, and an offset of 4 bytes for its start and for the end of each cell. */
void text_cells_put(const Values *values, const Text *blank, uint8_t *offsets, uint8_t *text);

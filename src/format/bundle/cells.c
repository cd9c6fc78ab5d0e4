#include "format/bundle/cells.h"

bool scalar_convert(Type from, Scalar cell, Type to, Scalar *out) {
    /* Holds every cell of every type exactly. */
    long double number = type_is_float(from) ? (long double)cell.f
                         : from == TYPE_U64  ? (long double)cell.u
                                             : (long double)cell.i;
    if (type_is_float(to)) {
        out->f = to == TYPE_F32 ? (float)number : (double)number;
        return true;
    }
    if (to == TYPE_BOOL) number = number != 0;
    bool is_signed = type_is_time(to) || (type_is_integer(to) && to % 2 == TYPE_I8);
    long double limit = (long double)(UINT64_MAX >> (64 - 8 * type_size(to) + is_signed)) + 1;
    if (!(number < limit && number > (is_signed ? -limit : 0) - 1)) return false;
    if (is_signed)
        out->i = (int64_t)number;
    else
        out->u = (uint64_t)number;
    return true;
}

KERNEL uint64_t values_count_nulls(const Values *values) {
    uint64_t nulls = 0;
    for (size_t i = 0; values->valid && i < values->count; i++) nulls += !values->valid[i];
    return nulls;
}

static const Text *text_at(const Values *values, size_t index, const Text *blank) {
    return !values->valid || values->valid[index] ? (const Text *)values->data + index : blank;
}

uint64_t text_cells_size(const Values *values, const Text *blank) {
    uint64_t size = 0;
    for (size_t i = 0; i < values->count; i++) size += text_at(values, i, blank)->size;
    return size;
}

void text_cells_put(const Values *values, const Text *blank, uint8_t *offsets, uint8_t *text) {
    const Values cells = *values;
    uint32_t end = 0;
    memcpy(offsets, &end, sizeof end);
    for (size_t i = 0; i < cells.count; i++) {
        const Text *cell = text_at(&cells, i, blank);
        if (cell->size == 1)
            text[end] = (uint8_t)cell->bytes[0];
        else
            memcpy(text + end, text_data(cell), cell->size);
        end += cell->size;
        memcpy(offsets + (i + 1) * sizeof end, &end, sizeof end);
    }
}

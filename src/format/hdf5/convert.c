#include <math.h>

#include "format/hdf5/datatype.h"
#include "format/hdf5/heap.h"

static __uint128_t load_bits(const Atom *atom, const uint8_t *cell) {
    __uint128_t bits = 0;
    memcpy(&bits, cell, atom->size);
    if (atom->is_big_endian) swap_bytes(&bits, 1, atom->size);
    return bits;
}

static __uint128_t bit_field(__uint128_t bits, unsigned first, unsigned count) {
    return bits >> first & (((__uint128_t)1 << count) - 1);
}

static void convert_bit_field(const Atom *atom, const uint8_t *cell, uint8_t *out) {
    uint64_t value = (uint64_t)bit_field(load_bits(atom, cell), atom->first_bit, atom->bit_count);
    uint64_t sign = atom->is_signed ? UINT64_C(1) << (atom->bit_count - 1) : 0;
    value = (value ^ sign) - sign;
    memcpy(out, &value, type_size(atom->type));
}

static void convert_odd_float(const Atom *atom, const uint8_t *cell, uint8_t *out) {
    __uint128_t bits = load_bits(atom, cell);
    __uint128_t mantissa = bit_field(bits, atom->first_bit, atom->bit_count);
    int exponent = (int)bit_field(bits, atom->exponent_bit, atom->exponent_count);
    unsigned point = atom->bit_count - !atom->has_implied_one;
    double value;
    if (exponent == (1 << atom->exponent_count) - 1) {
        value = bit_field(mantissa, 0, point) ? NAN : INFINITY;
    } else {
        if (exponent && atom->has_implied_one) mantissa |= (__uint128_t)1 << point;
        value = ldexp((double)mantissa, MAX(exponent, 1) - (int)atom->exponent_bias - (int)point);
    }
    if (bit_field(bits, atom->sign_bit, 1)) value = -value;
    float single = (float)value;
    memcpy(out, atom->type == TYPE_F32 ? (void *)&single : &value, type_size(atom->type));
}

static void convert_halves(const Atom *atom, const uint8_t *stored, size_t count, float *out) {
    uint16_t halves[1024];
    for (size_t done = 0; done < count; done += COUNT_OF(halves)) {
        size_t some = MIN(count - done, COUNT_OF(halves));
        memcpy(halves, stored + done * sizeof *halves, some * sizeof *halves);
        if (atom->is_big_endian) swap_bytes(halves, some, sizeof *halves);
        widen_halves(halves, some, out + done);
    }
}

static size_t unpadded_size(const Atom *atom, const char *text) {
    size_t size = atom->size;
    if (atom->encoding == STORED_OPAQUE) return size;
    if (atom->padding == TEXT_ENDS_AT_NUL) return strnlen(text, size);
    char padding = atom->padding == TEXT_SPACE_PADDED ? ' ' : '\0';
    while (size && (text[size - 1] == padding || !text[size - 1])) size--;
    return size;
}

static Status convert_text(File *file, const Atom *atom, const char *stored, size_t count,
                           Arena *arena, Text *out) {
    GlobalHeap heap = {0};
    for (size_t i = 0; i < count; i++, stored += atom->size) {
        const char *text = stored;
        size_t size;
        if (atom->encoding == STORED_HEAP_TEXT) {
            Cursor cell = cursor_over(stored, atom->size);
            Bytes bytes;
            TRY(global_heap_get(file, &heap, &cell, 1, &bytes));
            text = (const char *)bytes.data;
            size = strnlen(text, bytes.size);
        } else {
            size = unpadded_size(atom, stored);
        }
        if (!text_copy(arena, text, (uint32_t)size, &out[i])) return error_nomem(file->err);
    }
    return ST_OK;
}

Status atoms_convert(File *file, const Atom *atom, const void *stored, size_t count, Arena *arena,
                     void *out) {
    switch (atom->encoding) {
    case STORED_PLAIN:
        if (stored != out && count) memcpy(out, stored, count * atom->size);
        if (atom->is_big_endian) swap_bytes(out, count, atom->size);
        return ST_OK;
    case STORED_HALF: convert_halves(atom, stored, count, out); return ST_OK;
    case STORED_BIT_FIELD:
    case STORED_ODD_FLOAT:
        for (size_t i = 0; i < count; i++)
            (atom->encoding == STORED_BIT_FIELD ? convert_bit_field : convert_odd_float)(
                atom, (const uint8_t *)stored + i * atom->size,
                (uint8_t *)out + i * type_size(atom->type));
        return ST_OK;
    default: return convert_text(file, atom, stored, count, arena, out);
    }
}

#include "format/zarr/steps.h"

static bool take_dtype(const json_t *configuration, const char *key, const Dtype *otherwise,
                       Dtype *out) {
    const json_t *spelling = json_object_get(configuration, key);
    *out = *otherwise;
    if (spelling && !json_is_null(spelling) && !dtype_parse(spelling, out)) return false;
    if (out->unit) out->type = TYPE_I64;
    return out->kind == CELL_NUMBER || out->unit;
}

bool step_parse(const char *name, const json_t *configuration, const Dtype *input, Step *out) {
    *out = (Step){.decoded = *input, .encoded = *input};
    bool is_cast = !strcmp(name, "astype");
    if (!strcmp(name, "packbits")) {
        out->kind = STEP_PACK_BITS;
        return input->kind == CELL_BOOL;
    }
    if (!strcmp(name, "delta")) {
        out->kind = STEP_DELTA;
    } else if (!strcmp(name, "fixedscaleoffset")) {
        out->kind = STEP_SCALE;
        out->scale = json_number_value(json_object_get(configuration, "scale"));
        out->offset = json_number_value(json_object_get(configuration, "offset"));
        if (out->scale == 0) return false;
    } else if (!is_cast && strcmp(name, "quantize")) {
        return false;
    }
    return take_dtype(configuration, is_cast ? "decode_dtype" : "dtype", input, &out->decoded) &&
           take_dtype(configuration, is_cast ? "encode_dtype" : "astype", &out->decoded,
                      &out->encoded) &&
           out->decoded.size == input->size;
}

size_t step_encoded_size(const Step *step, size_t count) {
    return step->kind == STEP_PACK_BITS ? 1 + (count + 7) / 8 : count * step->encoded.size;
}

/* Every step works on one of these, so that there is a loop for each type and not for each pair. */
typedef union {
    uint64_t integer;
    double real;
} Wide;

/* Backwards, since the cells grow in place. */
static void widen(Type type, bool as_real, void *cells, size_t count) {
#define WIDEN(tag, T)                                                                    \
    case TYPE_##tag:                                                                     \
        for (T cell; count--;) {                                                         \
            memcpy(&cell, (char *)cells + count * sizeof cell, sizeof cell);             \
            Wide wide = as_real ? (Wide){.real = (double)cell} : (Wide){(uint64_t)cell}; \
            memcpy((Wide *)cells + count, &wide, sizeof wide);                           \
        }                                                                                \
        break;
    switch (type) {
        NUMERIC_TYPES(WIDEN)
    default: break;
    }
}

static uint64_t truncate_real(double real) {
    if (real >= 0) return real < 0x1p64 ? (uint64_t)real : UINT64_MAX;
    return (uint64_t)(real > -0x1p63 ? (int64_t)real : INT64_MIN);
}

static void narrow(Type type, bool is_real, Wide *cells, size_t count) {
#define NARROW(tag, T)                                                     \
    case TYPE_##tag:                                                       \
        for (size_t i = 0; i < count; i++) {                               \
            T cell = type_is_float(type) ? (T)cells[i].real                \
                     : is_real           ? (T)truncate_real(cells[i].real) \
                                         : (T)cells[i].integer;                      \
            memcpy((char *)cells + i * sizeof cell, &cell, sizeof cell);   \
        }                                                                  \
        break;
    switch (type) {
        NUMERIC_TYPES(NARROW)
    default: break;
    }
}

/* NumPy rounds to single precision after each operation on singles. */
static double rounded(double value, bool is_single) {
    return is_single ? (float)value : value;
}

static void undo_arithmetic(const Step *step, Wide *cells, size_t count) {
    Type from = step->encoded.type, to = step->decoded.type;
    bool is_real = step->kind == STEP_SCALE || type_is_float(from) || type_is_float(to);
    if (step->encoded.is_big_endian) swap_bytes(cells, count, step->encoded.size);
    widen(from, is_real, cells, count);
    if (step->kind == STEP_SCALE) {
        bool is_single = from == TYPE_F32;
        double scale = rounded(step->scale, is_single), offset = rounded(step->offset, is_single);
        for (size_t i = 0; i < count; i++)
            cells[i].real = rounded(rounded(cells[i].real / scale, is_single) + offset, is_single);
    }
    for (size_t i = 1; step->kind == STEP_DELTA && i < count; i++) {
        if (is_real)
            cells[i].real = rounded(cells[i].real + cells[i - 1].real, to == TYPE_F32);
        else
            cells[i].integer += cells[i - 1].integer;
    }
    narrow(to, is_real, cells, count);
    if (step->decoded.is_big_endian) swap_bytes(cells, count, step->decoded.size);
}

/* The first byte counts the unused bits at the end. */
static void unpack_bits(uint8_t *bytes, size_t count) {
    memmove(bytes, bytes + 1, (count + 7) / 8);
    while (count--) bytes[count] = bytes[count / 8] >> (7 - count % 8) & 1;
}

void steps_undo(const Step *steps, size_t step_count, void *cells, size_t count) {
    while (step_count--) {
        const Step *step = &steps[step_count];
        if (step->kind == STEP_PACK_BITS)
            unpack_bits(cells, count);
        else
            undo_arithmetic(step, cells, count);
    }
}

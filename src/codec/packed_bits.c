/* HDF5's two filters that keep only some bits of each cell, packed from the high bit down. */
#include <math.h>

#include "base/cursor.h"
#include "codec/decoders.h"

typedef struct {
    Bytes bytes;
    size_t position; /* in bits */
    bool failed;
} Bits;

/* `count` is at most 64. */
static uint64_t bits_take(Bits *bits, size_t count) {
    if (count > bits->bytes.size * 8 - bits->position) bits->failed = true;
    if (bits->failed || !count) return 0;
    size_t first = bits->position / 8, end = (bits->position + count + 7) / 8;
    __uint128_t window = 0;
    for (size_t i = first; i < end; i++) window = window << 8 | bits->bytes.data[i];
    bits->position += count;
    return (uint64_t)(window >> (end * 8 - bits->position)) & UINT64_MAX >> (64 - count);
}

/* The parameters of n-bit describe the cell's type, depth first: a class, a size, and more. */
enum { NBIT_ATOM = 1, NBIT_ARRAY, NBIT_COMPOUND, NBIT_WHOLE, MAX_NBIT_DEPTH = 32 };

static bool nbit_atom(Cursor *type, Bits *bits, uint8_t *cell, size_t size) {
    bool is_big_endian = cursor_le(type, 4);
    size_t precision = cursor_le(type, 4), offset = cursor_le(type, 4);
    if (!precision || precision + offset > size * 8) return false;
    for (size_t top = offset + precision; top > offset;) {
        size_t byte = (top - 1) / 8, bottom = MAX(byte * 8, offset);
        cell[is_big_endian ? size - 1 - byte : byte] =
            (uint8_t)(bits_take(bits, top - bottom) << bottom % 8);
        top = bottom;
    }
    return true;
}

/* Returns the cell's size, or 0 on failure. Each cell consumes bits, which bounds the work. */
static size_t nbit_cell(Cursor *type, Bits *bits, uint8_t *cell, size_t room, int depth) {
    size_t kind = cursor_le(type, 4), size = cursor_le(type, 4);
    if (!size || size > room || depth > MAX_NBIT_DEPTH) return 0;
    if (kind == NBIT_ATOM) {
        if (!nbit_atom(type, bits, cell, size)) return 0;
    } else if (kind == NBIT_WHOLE) {
        for (size_t i = 0; i < size; i++) cell[i] = (uint8_t)bits_take(bits, 8);
    } else if (kind == NBIT_ARRAY) {
        const Cursor item = *type;
        for (size_t done = 0, step; done < size; done += step) {
            *type = item;
            if (!(step = nbit_cell(type, bits, cell + done, size - done, depth + 1))) return 0;
        }
    } else {
        size_t members = cursor_le(type, 4);
        if (kind != NBIT_COMPOUND || !members) return 0;
        while (members--) {
            size_t at = cursor_le(type, 4);
            if (at > size || !nbit_cell(type, bits, cell + at, size - at, depth + 1)) return 0;
        }
    }
    return type->failed || bits->failed ? 0 : size;
}

static Status copy_whole(Bytes in, Output *out) {
    TRY(output_claim(out, in.size));
    if (in.size) memcpy(out->data, in.data, in.size);
    return ST_OK;
}

Status decode_nbit(CodecState *state, const Filter *filter, Bytes in, Output *out, Error *err) {
    (void)state;
    enum { IS_WHOLE = 1, CELLS, TYPE, CELL_SIZE };
    const uint32_t *given = filter->parameters;
    if (filter->parameter_count > IS_WHOLE && given[IS_WHOLE]) return copy_whole(in, out);
    if (filter->parameter_count <= CELL_SIZE) return error_set(err, ST_CORRUPT, "bad parameters");
    size_t size = given[CELL_SIZE];
    TRY(output_claim(out, (uint64_t)given[CELLS] * size));
    memset(out->data, 0, out->size);
    Bits bits = {.bytes = in};
    for (size_t i = 0; i < given[CELLS]; i++) {
        Cursor type = cursor_over(given + TYPE, (filter->parameter_count - TYPE) * sizeof *given);
        if (!nbit_cell(&type, &bits, out->data + i * size, size, 0)) return damaged(err);
    }
    return ST_OK;
}

enum { SCALING, DIGITS, CELLS, IS_FLOAT, SIZE, IS_BIG_ENDIAN = 6, HAS_FILL, FILL };

/* The bits of step / 10^digits + minimum, rounded as the library does. */
static uint64_t unscale(uint64_t step, uint64_t minimum, size_t size, double power) {
    union {
        uint64_t bits;
        float single;
        double twice;
    } cell = {.bits = minimum};
    if (size == sizeof(float))
        cell.single += (float)step / (float)power;
    else
        cell.twice += (double)step / power;
    return cell.bits;
}

static Status unpack_steps(const uint32_t *given, Bits *bits, size_t width, uint64_t minimum,
                           uint8_t *out, Error *err) {
    size_t size = given[SIZE];
    uint64_t fill = 0, fill_step = (UINT64_C(1) << width) - 1;
    if (given[HAS_FILL]) memcpy(&fill, given + FILL, size);
    double power = pow(10, (int32_t)given[DIGITS]);
    for (size_t i = 0; i < given[CELLS]; i++) {
        uint64_t step = bits_take(bits, width);
        uint64_t cell = given[IS_FLOAT] ? unscale(step, minimum, size, power) : step + minimum;
        if (given[HAS_FILL] && step == fill_step) cell = fill;
        memcpy(out + i * size, &cell, size);
    }
    return bits->failed ? damaged(err) : ST_OK;
}

Status decode_scale_offset(CodecState *state, const Filter *filter, Bytes in, Output *out,
                           Error *err) {
    (void)state;
    enum { HEADER_SIZE = 21, DECIMAL_SCALING = 0 };
    const uint32_t *given = filter->parameters;
    size_t size = filter->parameter_count > FILL + 1 ? given[SIZE] : 0;
    if (!size || size > 8 || (given[IS_FLOAT] && (given[SCALING] != DECIMAL_SCALING || size % 4)))
        return error_set(err, ST_CORRUPT, "bad parameters");
    if (!given[IS_FLOAT] && given[DIGITS] == size * 8) return copy_whole(in, out);
    TRY(output_claim(out, (uint64_t)given[CELLS] * size));

    Cursor c = cursor_over(in.data, in.size), header = cursor_split(&c, HEADER_SIZE);
    size_t width = cursor_le(&header, 4), minimum_size = cursor_le(&header, 1);
    uint64_t minimum = cursor_le(&header, MIN(minimum_size, 8));
    if (header.failed || width > size * 8) return damaged(err);
    if (width < size * 8) {
        TRY(unpack_steps(given, &(Bits){.bytes = {c.at, c.left}}, width, minimum, out->data, err));
    } else {
        if (c.left < out->size) return damaged(err);
        memcpy(out->data, c.at, out->size);
    }
    if (given[IS_BIG_ENDIAN]) swap_bytes(out->data, given[CELLS], size);
    return ST_OK;
}

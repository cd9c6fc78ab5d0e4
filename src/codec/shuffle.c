/* Kernels that reorder bytes and bits. */
#include "base/cursor.h"
#include "codec/decoders.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* The planes start `stride` bytes apart. */
ALWAYS_INLINE void interleave(const uint8_t *restrict planes, size_t stride, size_t count,
                              size_t width, uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++)
        for (size_t byte = 0; byte < width; byte++)
            out[i * width + byte] = planes[byte * stride + i];
}

/* Eight planes at a time, in tiles that stay in the cache. The last eight may overlap others. */
ALWAYS_INLINE void interleave_wide(const uint8_t *planes, size_t count, size_t width,
                                   uint8_t *out) {
    enum { TILE = 128, WORD = 8 };
    uint8_t words[TILE * WORD];
    for (size_t first = 0; first < count; first += TILE) {
        size_t some = MIN(count - first, TILE);
        for (size_t next = 0; next < width; next += WORD) {
            size_t byte = MIN(next, width - WORD);
            interleave(planes + byte * count + first, count, some, WORD, words);
            for (size_t i = 0; i < some; i++)
                memcpy(out + (first + i) * width + byte, words + i * WORD, WORD);
        }
    }
}

/* A constant width is what lets the compiler use vector permutes. */
KERNEL void unshuffle(const uint8_t *planes, size_t count, size_t width, uint8_t *out) {
    if (width == 1)
        memcpy(out, planes, count);
    else if (width == 2)
        interleave(planes, count, count, 2, out);
    else if (width == 4)
        interleave(planes, count, count, 4, out);
    else if (width == 8)
        interleave(planes, count, count, 8, out);
    else if (width > 8)
        interleave_wide(planes, count, width, out);
    else
        interleave(planes, count, count, width, out);
}

Status decode_shuffle(CodecState *state, const Filter *filter, Bytes in, Output *out, Error *err) {
    (void)state, (void)err;
    TRY(output_claim(out, in.size));
    if (!in.size) return ST_OK;
    size_t width = MAX(filter->element_size, 1), whole = in.size - in.size % width;
    unshuffle(in.data, in.size / width, width, out->data);
    memcpy(out->data + whole, in.data + whole, in.size - whole);
    return ST_OK;
}

/* Turns 8 rows of `count` bytes, one for each bit, into 8 * count bytes. */
KERNEL static void gather_bits(const uint8_t *restrict rows, size_t count, uint8_t *restrict out) {
    interleave(rows, count, count, 8, out);
    for (size_t i = 0; i < count; i++) {
        uint64_t square; /* transposed by swapping ever larger corners */
        memcpy(&square, out + 8 * i, 8);
        uint64_t corner = (square ^ square >> 7) & 0x00AA00AA00AA00AAU;
        square ^= corner ^ corner << 7;
        corner = (square ^ square >> 14) & 0x0000CCCC0000CCCCU;
        square ^= corner ^ corner << 14;
        corner = (square ^ square >> 28) & 0x00000000F0F0F0F0U;
        square ^= corner ^ corner << 28;
        memcpy(out + 8 * i, &square, 8);
    }
}

/* `count` is a multiple of 8. `decompress` may be NULL. */
static Status bitshuffle_block(CodecState *state, Decoder *decompress, Cursor *c, size_t count,
                               size_t width, uint8_t *out, Error *err) {
    size_t size = count * width;
    Cursor stored = cursor_split(c, decompress ? cursor_be(c, 4) : size);
    if (c->failed) return damaged(err);
    if (decompress)
        TRY(decode_exactly(decompress, state, (Bytes){stored.at, stored.left}, out, size, err));
    const uint8_t *rows = decompress ? out : stored.at;
    state->block.size = 0;
    uint8_t *planes = buffer_extend(&state->block, size);
    if (!planes) return error_nomem(err);
    for (size_t byte = 0; byte < width; byte++)
        gather_bits(rows + byte * count, count / 8, planes + byte * count);
    unshuffle(planes, count, width, out);
    return ST_OK;
}

Status decode_bitshuffle(CodecState *state, const Filter *filter, Bytes in, Output *out,
                         Error *err) {
    enum { WIDTH = 2, BLOCK, COMPRESSOR, LZ4 = 2, ZSTD = 3 };
    const uint32_t *given = filter->parameters;
    size_t width = filter->parameter_count > WIDTH ? given[WIDTH] : filter->element_size;
    size_t block = filter->parameter_count > BLOCK ? given[BLOCK] : 0;
    uint32_t compressor = filter->parameter_count > COMPRESSOR ? given[COMPRESSOR] : 0;
    Decoder *decompress = compressor == LZ4 ? decode_lz4_block : NULL;
    if (compressor == ZSTD) decompress = decode_zstd;
    if (!width || (compressor && !decompress)) return error_set(err, ST_CORRUPT, "bad parameters");

    Cursor c = cursor_over(in.data, in.size);
    TRY(output_claim(out, decompress ? cursor_be(&c, 8) : in.size));
    if (decompress) block = cursor_be(&c, 4) / width;
    if (!block) block = MAX(8192 / width / 8 * 8, 128);
    if (block % 8) return damaged(err);
    size_t shuffled = out->size / width / 8 * 8;
    for (size_t done = 0; done < shuffled; done += block)
        TRY(bitshuffle_block(state, decompress, &c, MIN(block, shuffled - done), width,
                             out->data + done * width, err));
    Cursor rest = cursor_split(&c, out->size - shuffled * width);
    if (c.failed) return damaged(err);
    if (rest.left) memcpy(out->data + shuffled * width, rest.at, rest.left);
    return ST_OK;
}

#define SWAP_EACH(bits)                                               \
    for (size_t i = 0; i < count; i++) {                              \
        uint##bits##_t element;                                       \
        memcpy(&element, bytes + i * sizeof element, sizeof element); \
        element = __builtin_bswap##bits(element);                     \
        memcpy(bytes + i * sizeof element, &element, sizeof element); \
    }

KERNEL void swap_bytes(void *elements, size_t count, size_t width) {
    uint8_t *bytes = elements;
    switch (width) {
    case 1: return;
    case 2: SWAP_EACH(16) return;
    case 4: SWAP_EACH(32) return;
    case 8: SWAP_EACH(64) return;
    default: break;
    }
    for (size_t i = 0; i < count; i++, bytes += width)
        for (size_t low = 0; low < width / 2; low++) {
            uint8_t byte = bytes[low];
            bytes[low] = bytes[width - 1 - low];
            bytes[width - 1 - low] = byte;
        }
}

KERNEL void widen_halves(const uint16_t *in, size_t count, float *out) {
    for (size_t i = 0; i < count; i++) {
        uint32_t magnitude = in[i] & 0x7FFFU;
        /* Multiplying moves the exponent's bias, and makes subnormal halves normal. */
        union {
            uint32_t bits;
            float value;
        } single = {.bits = magnitude << 13};
        single.value *= 0x1p112F;
        single.bits |= (magnitude >= 0x7C00 ? 0x7F800000U : 0) | (in[i] & 0x8000U) << 16;
        out[i] = single.value;
    }
}

KERNEL void widen_bits(const uint8_t *bits, uint64_t first, size_t count, uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++) out[i] = bits[(first + i) / 8] >> (first + i) % 8 & 1;
}

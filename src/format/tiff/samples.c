#include "format/tiff/samples.h"

#include <string.h>

#include "base/macros.h"

typedef uint8_t Lanes __attribute__((vector_size(16)));

#define SIXTEEN(F, n)                                                                         \
    F(n, 0), F(n, 1), F(n, 2), F(n, 3), F(n, 4), F(n, 5), F(n, 6), F(n, 7), F(n, 8), F(n, 9), \
        F(n, 10), F(n, 11), F(n, 12), F(n, 13), F(n, 14), F(n, 15)
#define RAISED(n, i) (16 - (n) + (i))
#define REPEATED(n, i) (16 - (n) + (i) % (n))
/* The bytes moved up by n, and the last n bytes over and over. */
#define SHIFT(v, n) __builtin_shufflevector((Lanes){0}, (Lanes)(v), SIXTEEN(RAISED, n))
#define LAST(v, n) __builtin_shufflevector((Lanes)(v), (Lanes)(v), SIXTEEN(REPEATED, n))

/* Running sums `stride` items apart; `out` may be `in`. With one band, a vector is summed in
 * doubling steps, and only the last addition waits for the vector before. */
#define DEFINE_SUM(bits)                                                                    \
    KERNEL static void sum_##bits(const void *in, void *out, size_t count, size_t stride) { \
        typedef uint##bits##_t Item;                                                        \
        typedef Item Items __attribute__((vector_size(16)));                                \
        const Item *from = in;                                                              \
        Item *to = out;                                                                     \
        size_t i = 0, step = sizeof(Items) / sizeof(Item);                                  \
        for (Items carry = {0}, v; stride == 1 && i + step <= count; i += step) {           \
            memcpy(&v, from + i, sizeof v);                                                 \
            if ((bits) <= 8) v += (Items)SHIFT(v, 1);                                       \
            if ((bits) <= 16) v += (Items)SHIFT(v, 2);                                      \
            if ((bits) <= 32) v += (Items)SHIFT(v, 4);                                      \
            v += (Items)SHIFT(v, 8);                                                        \
            Items sums = v + carry;                                                         \
            memcpy(to + i, &sums, sizeof sums);                                             \
            carry += (Items)LAST(v, (bits) / 8);                                            \
        }                                                                                   \
        for (size_t band = 0; band < stride; band++) {                                      \
            Item sum = i ? to[i - 1] : 0;                                                   \
            for (size_t at = i + band; at < count; at += stride) to[at] = sum += from[at];  \
        }                                                                                   \
    }
DEFINE_SUM(8)
DEFINE_SUM(16)
DEFINE_SUM(32)
DEFINE_SUM(64)

void rows_undo_differences(const Rows *rows) {
    void (*const sums[])(const void *, void *, size_t, size_t) = {sum_8, sum_16, sum_32, sum_64};
    for (uint8_t *row = rows->bytes; row < rows->bytes + rows_size(rows); row += rows->row_size)
        sums[__builtin_ctzll(rows->bits / 8)](row, row, rows->samples, rows->bands);
}

static inline void interleave(const uint8_t *restrict planes, size_t count, size_t width,
                              uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++)
        for (size_t byte = 0; byte < width; byte++)
            out[i * width + byte] = planes[(width - 1 - byte) * count + i];
}

/* A constant width lets each loop be vectorised. */
KERNEL static void join_planes(const uint8_t *planes, size_t count, size_t bits, uint8_t *out) {
    if (bits == 16) interleave(planes, count, 2, out);
    if (bits == 32) interleave(planes, count, 4, out);
    if (bits == 64) interleave(planes, count, 8, out);
}

void rows_undo_float_predictor(const Rows *rows, uint8_t *scratch) {
    for (uint8_t *row = rows->bytes; row < rows->bytes + rows_size(rows); row += rows->row_size) {
        sum_8(row, scratch, rows->row_size, rows->bands);
        join_planes(scratch, rows->samples, rows->bits, row);
    }
}

void rows_unpack_bits(const Rows *rows, uint32_t factor, size_t cell_size, void *out) {
    uint8_t *cell = out;
    for (size_t row = 0; row < rows->count; row++) {
        const uint8_t *at = rows->bytes + row * rows->row_size;
        uint64_t window = 0;
        for (size_t i = 0, held = 0; i < rows->samples; i++) {
            for (; held < rows->bits; held += 8) window = window << 8 | *at++;
            held -= rows->bits;
            uint64_t value = (window >> held & ((UINT64_C(1) << rows->bits) - 1)) * factor;
            for (size_t byte = 0; byte < cell_size; byte++) *cell++ = (uint8_t)(value >> 8 * byte);
        }
    }
}

/* samples.h: turning a tile's decompressed bytes into numbers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint8_t *bytes; /* aligned for a sample */
    size_t count;
    size_t samples, row_size; /* in one row, which is padded to a whole byte */
    size_t bands, bits;
} Rows;

static inline size_t rows_size(const Rows *rows) {
    return rows->count * rows->row_size;
}

/* Predictor 2: each sample, in host order, is the difference from its band's previous one. */
void rows_undo_differences(const Rows *rows);
/* Predictor 3: a row's bytes are grouped from most to least significant, then differenced.
 * `scratch` holds one row. */
void rows_undo_float_predictor(const Rows *rows, uint8_t *scratch);
/* Writes samples of under 32 bits, packed from the high bit down, as cells times `factor`. */
void rows_unpack_bits(const Rows *rows, uint32_t factor, size_t cell_size, void *out);

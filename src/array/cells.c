/* Copying and filling arrays of cells. */
#include "array/chunks.h"

void cells_strides(size_t rank, const uint64_t *shape, size_t cell_size, uint64_t *out) {
    for (uint64_t stride = cell_size; rank--; stride *= shape[rank]) out[rank] = stride;
}

static inline __attribute__((always_inline)) void copy_runs(size_t count, size_t size,
                                                            const uint8_t *from, size_t from_stride,
                                                            uint8_t *to, size_t to_stride) {
    for (size_t i = 0; i < count; i++) memcpy(to + i * to_stride, from + i * from_stride, size);
}

void cells_copy(size_t rank, const uint64_t *counts, size_t cell_size, const void *from,
                const uint64_t *from_strides, void *to, const uint64_t *to_strides) {
    /* Last axes that are dense on both sides make one larger cell. */
    while (rank && (counts[rank - 1] == 1 ||
                    (from_strides[rank - 1] == cell_size && to_strides[rank - 1] == cell_size)))
        cell_size *= counts[--rank];
    if (!cell_size) return;
    if (rank == 0) {
        memcpy(to, from, cell_size);
    } else if (rank > 1) {
        for (uint64_t i = 0; i < *counts; i++)
            cells_copy(rank - 1, counts + 1, cell_size, (const uint8_t *)from + i * *from_strides,
                       from_strides + 1, (uint8_t *)to + i * *to_strides, to_strides + 1);
    } else if (*from_strides == 0 && *to_strides == cell_size) {
        cells_fill(to, *counts, from, cell_size);
    } else {
        switch (cell_size) { /* a constant size makes each copy one move */
        case 1: copy_runs(*counts, 1, from, *from_strides, to, *to_strides); break;
        case 2: copy_runs(*counts, 2, from, *from_strides, to, *to_strides); break;
        case 4: copy_runs(*counts, 4, from, *from_strides, to, *to_strides); break;
        case 8: copy_runs(*counts, 8, from, *from_strides, to, *to_strides); break;
        default: copy_runs(*counts, cell_size, from, *from_strides, to, *to_strides);
        }
    }
}

KERNEL void cells_fill(void *cells, size_t count, const void *value, size_t cell_size) {
    uint8_t cell[sizeof(Text)]; /* a copy, which the cells cannot overlap */
    memcpy(cell, value, MIN(cell_size, sizeof cell));
    switch (cell_size) {
    case 1: memset(cells, cell[0], count); break;
    case 2: copy_runs(count, 2, cell, 0, cells, 2); break;
    case 4: copy_runs(count, 4, cell, 0, cells, 4); break;
    case 8: copy_runs(count, 8, cell, 0, cells, 8); break;
    case 16: copy_runs(count, 16, cell, 0, cells, 16); break;
    default: copy_runs(count, cell_size, value, 0, cells, cell_size);
    }
}

#define GATHER_ROWS(size)             \
    for (size_t i = 0; i < rows; i++) \
    memcpy(to + i * (size), from + (size_t)(MAX(positions[i], first) - first) * (size), size)

KERNEL void cells_gather(char *restrict to, const char *from, size_t size, const int64_t *positions,
                         int64_t first, size_t rows) {
    switch (size) { /* a constant size makes each copy one instruction */
    case 1: GATHER_ROWS(1); break;
    case 4: GATHER_ROWS(4); break;
    case 8: GATHER_ROWS(8); break;
    case 16: GATHER_ROWS(16); break;
    default: GATHER_ROWS(size);
    }
}

/* heap.h: fractal heaps, which hold messages, and global heaps, which hold long cells. */
#pragma once

#include "format/hdf5/pipeline.h"

typedef struct {
    size_t id_size, offset_size, length_size;
    uint64_t huge_index;

    struct HeapBlock *blocks; /* in rising order of offset */
    size_t block_count;
    size_t prefix_size; /* of any block */
    bool has_sums;
    Pipeline pipeline;
} FractalHeap;

/* Only while opening. Reads ahead as much of the file as its objects are expected to lead to. */
Status fractal_heap_read(File *file, uint64_t address, size_t bytes_per_object, FractalHeap *out);
Status fractal_heap_get(File *file, const FractalHeap *heap, Bytes id, Bytes *out);

/* Remembers the collection in use. Zero-initialise, and do so again after any other reader_block.
 */
typedef struct {
    uint64_t address;
    Bytes loaded;
} GlobalHeap;

/* Consumes a variable-length cell, and gives its items. They last until the next call. */
Status global_heap_get(File *file, GlobalHeap *heap, Cursor *cell, size_t item_size, Bytes *out);

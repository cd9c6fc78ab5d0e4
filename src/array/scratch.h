/* scratch.h: what a reader keeps from box to box. Private to the functions of chunks.h. */
#pragma once

#include "array/chunks.h"

enum { PREFETCH_BATCH = 512 };

typedef struct {
    uint64_t dataset_id;
    const void *context;
    uint64_t position[MAX_RANK];
} ChunkKey;

typedef struct {
    ChunkKey key;
    uint64_t hash, last_use;
    ByteRange filled;
    Buffer cells;
} KeptChunk;

/* NULL unless the reader has kept some of this chunk. */
const KeptChunk *scratch_find_chunk(Reader *reader, const ChunkKey *key);
/* The chunk's slot, with room for `size` bytes; NULL when out of memory. */
KeptChunk *scratch_keep_chunk(Reader *reader, const ChunkKey *key, size_t size);
/* As reader_buffer, but apart from it. */
void *scratch_span(Reader *reader, size_t size);

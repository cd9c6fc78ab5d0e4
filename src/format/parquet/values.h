/* values.h: decoding flat columns in the usual encodings. The engine decodes all others. */
#pragma once

#include <stdatomic.h>

#include "format/parquet/footer.h"

/* One thread's means to decode. Zero-initialise the first two to start. */
typedef struct {
    Codecs codecs;
    Arena scratch;
    Arena *arena; /* for the cells and their long text */
    _Atomic int64_t
        *room; /* the bytes that pages may yet take, since a footer may understate them */
} ParquetDecoder;

/* The memory that a row group takes once decoded; UINT64_MAX if it cannot be decoded here. */
uint64_t parquet_decoded_size(const ParquetFooter *footer, const RowGroup *group);
/* The first rows of a chunk in such a group. NaN stays a valid cell. */
Status parquet_decode(ParquetDecoder *decoder, Source *source, const ParquetColumn *column,
                      const Chunk *chunk, size_t rows, Values *out, Error *err);

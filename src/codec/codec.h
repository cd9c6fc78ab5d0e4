/* codec.h: the one table of byte filters, shared by every format. */
#pragma once

#include "base/buffer.h"

typedef enum {
    CODEC_ZLIB,
    CODEC_GZIP, /* one or more members */
    CODEC_ZSTD,
    CODEC_BLOSC,
    CODEC_LZ4_BLOCK,
    CODEC_LZ4_SIZED, /* a block after its size in 4 little-endian bytes (numcodecs) */
    CODEC_LZ4_FRAME,
    CODEC_LZ4_HDF5,
    CODEC_LZF,
    CODEC_SNAPPY,
    CODEC_BZIP2,
    CODEC_SZIP,
    CODEC_SHUFFLE,
    CODEC_BITSHUFFLE,
    CODEC_NBIT,
    CODEC_SCALE_OFFSET,
    CODEC_FLETCHER32,
    CODEC_CRC32C, /* these three: 4 little-endian bytes after the data */
    CODEC_CRC32,
    CODEC_ADLER32,
    CODEC_COUNT,
} CodecId;

typedef struct {
    CodecId id;
    size_t element_size;        /* for the shuffles */
    const uint32_t *parameters; /* as HDF5 stores them */
    size_t parameter_count;
    bool is_sum_first; /* a checksum lies before the data instead */
} Filter;

enum { MAX_FILTERS = 32 };

typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

/* The bytes from `start` up to `end`. */
typedef struct {
    size_t start, end;
} ByteRange;

/* One thread's decompressors and scratch space, made on first use. Zero-initialise to start. */
typedef struct {
    struct CodecState *state;
} Codecs;

void codecs_free(Codecs *codecs);

/* Fails if no `stored` bytes could decode to `size`. Ask before making room for what a file claims.
 */
Status codec_check_claim(const Filter *filters, size_t count, uint64_t stored, uint64_t size,
                         Error *err);
/* Undoes filters that were applied first to last. The result must be exactly `size` bytes. */
Status codec_decode(Codecs *codecs, const Filter *filters, size_t count, Bytes in, void *out,
                    size_t size, Error *err);
/* The same, but may decode little more than `part`, where that skips no checksum. Widens `part` to
 * what it has filled. */
Status codec_decode_part(Codecs *codecs, const Filter *filters, size_t count, Bytes in, void *out,
                         size_t size, ByteRange *part, Error *err);
/* The same where the size is unknown: appends to `out`, and is ST_LIMIT past `limit` bytes. */
Status codec_decode_unsized(Codecs *codecs, const Filter *filters, size_t count, Bytes in,
                            size_t limit, Buffer *out, Error *err);
/* Appends `in` compressed with CODEC_ZSTD (and a checksum), CODEC_LZ4_BLOCK or CODEC_LZ4_FRAME. */
Status codec_compress(Codecs *codecs, CodecId id, int level, Bytes in, Buffer *out, Error *err);

/* Reverses the bytes of each element in place. */
void swap_bytes(void *elements, size_t count, size_t width);
/* A byte for each of `count` bits from bit `first` on, lowest first. */
void widen_bits(const uint8_t *bits, uint64_t first, size_t count, uint8_t *out);
/* IEEE half precision to single. */
void widen_halves(const uint16_t *in, size_t count, float *out);

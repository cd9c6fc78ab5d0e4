/* decoders.h: the entries of the codec table. Private to src/codec. */
#pragma once

#include <libdeflate.h>
#include <lz4frame.h>
#include <zstd.h>

#include "codec/codec.h"

typedef struct CodecState {
    struct libdeflate_decompressor *deflate;
    ZSTD_DCtx *zstd; /* for parts of frames, which need a window */
    ZSTD_CCtx *zstd_compressor;
    LZ4F_dctx *lz4_frame;
    Buffer stages[2]; /* between the filters of a pipeline, in turn */
    Buffer block;     /* within one filter */
} CodecState;

typedef struct {
    uint8_t *data;
    size_t capacity;
    size_t size;     /* of the whole result; after ST_LIMIT, the capacity needed if that is known */
    ByteRange *part; /* NULL, or all that is needed; a decoder that heeds it sets is_partial */
    bool is_partial;
} Output;

/* Returns ST_LIMIT, with no message, if the output is too small. */
typedef Status Decoder(CodecState *state, const Filter *filter, Bytes in, Output *out, Error *err);

Decoder decode_zlib, decode_gzip, decode_zstd, decode_blosc, decode_lz4_block, decode_lz4_sized,
    decode_lz4_frame, decode_lz4_hdf5, decode_lzf, decode_snappy, decode_bzip2, decode_szip,
    decode_shuffle, decode_bitshuffle, decode_nbit, decode_scale_offset;

typedef bool SumCheck(Bytes data, uint32_t stored);
SumCheck check_fletcher32, check_crc32c, check_crc32, check_adler32;

static inline Status output_claim(Output *out, uint64_t size) {
    out->size = size;
    return size > out->capacity ? ST_LIMIT : ST_OK;
}

static inline Status damaged(Error *err) {
    return error_set(err, ST_CORRUPT, "damaged data");
}

/* Runs a decoder whose result must be exactly `size` bytes. */
Status decode_exactly(Decoder *decode, CodecState *state, Bytes in, void *out, size_t size,
                      Error *err);
/* Interleaves `width` planes of `count` bytes each. */
void unshuffle(const uint8_t *planes, size_t count, size_t width, uint8_t *out);

/* The decoders of general-purpose compressors. */
#include <blosc.h>
#include <bzlib.h>
#include <limits.h>
#include <lz4.h>
#include <snappy-c.h>
#include <stdlib.h>
#include <szlib.h>
#include <zstd_errors.h>

#include "base/cursor.h"
#include "base/library.h"
#include "base/thread_state.h"
#include "codec/decoders.h"

#define BLOSC_SYMBOLS(X) \
    X(blosc_cbuffer_validate) X(blosc_cbuffer_metainfo) X(blosc_getitem) X(blosc_decompress_ctx)
LIBRARY_DEFINE(blosc, BLOSC_SYMBOLS)
#define BZIP2_SYMBOLS(X) X(BZ2_bzBuffToBuffDecompress)
LIBRARY_DEFINE(bzip2, BZIP2_SYMBOLS)
#define SNAPPY_SYMBOLS(X) X(snappy_uncompress)
LIBRARY_DEFINE(snappy, SNAPPY_SYMBOLS)
#define SZIP_SYMBOLS(X) X(SZ_BufftoBuffDecompress)
LIBRARY_DEFINE(szip, SZIP_SYMBOLS)

static Status deflate_start(CodecState *state, Error *err) {
    if (!state->deflate) state->deflate = libdeflate_alloc_decompressor();
    return state->deflate ? ST_OK : error_nomem(err);
}

static Status deflate_status(enum libdeflate_result result, Error *err) {
    if (result == LIBDEFLATE_SUCCESS) return ST_OK;
    return result == LIBDEFLATE_INSUFFICIENT_SPACE ? ST_LIMIT : damaged(err);
}

Status decode_zlib(CodecState *state, const Filter *filter, Bytes in, Output *out, Error *err) {
    (void)filter;
    TRY(deflate_start(state, err));
    return deflate_status(libdeflate_zlib_decompress(state->deflate, in.data, in.size, out->data,
                                                     out->capacity, &out->size),
                          err);
}

Status decode_gzip(CodecState *state, const Filter *filter, Bytes in, Output *out, Error *err) {
    (void)filter;
    TRY(deflate_start(state, err));
    do {
        size_t taken = 0, made = 0;
        TRY(deflate_status(libdeflate_gzip_decompress_ex(state->deflate, in.data, in.size,
                                                         out->data + out->size,
                                                         out->capacity - out->size, &taken, &made),
                           err));
        out->size += made;
        in = (Bytes){in.data + taken, in.size - taken};
        while (in.size && !*in.data) in = (Bytes){in.data + 1, in.size - 1}; /* tape padding */
    } while (in.size);
    return ST_OK;
}

static Status zstd_failure(size_t code, Error *err) {
    if (ZSTD_getErrorCode(code) == ZSTD_error_dstSize_tooSmall) return ST_LIMIT;
    if (ZSTD_getErrorCode(code) == ZSTD_error_memory_allocation) return error_nomem(err);
    return error_set(err, ST_CORRUPT, "damaged data (%s)", ZSTD_getErrorName(code));
}

/* Stops after the part. False if it could not, for whatever reason. */
static bool zstd_decode_start(ZSTD_DCtx *context, Bytes in, Output *out) {
    enum { DESCRIPTOR = 4, HAS_CHECKSUM = 4 }; /* RFC 8878, 3.1.1.1.1 */
    size_t end = out->part->end;
    if (in.data[DESCRIPTOR] & HAS_CHECKSUM || end > out->capacity - out->capacity / 8) return false;
    if (ZSTD_findFrameCompressedSize(in.data, in.size) != in.size) return false;
    ZSTD_inBuffer from = {.src = in.data, .size = in.size};
    ZSTD_outBuffer to = {.dst = out->data, .size = end};
    ZSTD_DCtx_reset(context, ZSTD_reset_session_only);
    if (ZSTD_isError(ZSTD_decompressStream(context, &to, &from)) || to.pos != end) return false;
    out->part->start = 0;
    return true;
}

static void context_destroy(void *context) {
    ZSTD_freeDCtx(*(ZSTD_DCtx **)context);
    free(context);
}

/* Making a context takes longer than decoding a small frame, so each thread keeps one. */
static ZSTD_DCtx *zstd_of_thread(void) {
    static ThreadState contexts = {.size = sizeof(ZSTD_DCtx *), .destroy = context_destroy};
    ZSTD_DCtx **context = thread_state(&contexts);
    if (context && !*context) *context = ZSTD_createDCtx();
    return context ? *context : NULL;
}

Status decode_zstd(CodecState *state, const Filter *filter, Bytes in, Output *out, Error *err) {
    (void)filter;
    unsigned long long declared = ZSTD_getFrameContentSize(in.data, in.size);
    if (declared == ZSTD_CONTENTSIZE_ERROR) return damaged(err);
    if (declared != ZSTD_CONTENTSIZE_UNKNOWN) TRY(output_claim(out, declared));
    if (out->part && declared == out->capacity && declared > ZSTD_BLOCKSIZE_MAX) {
        if (!state->zstd && !(state->zstd = ZSTD_createDCtx())) return error_nomem(err);
        if ((out->is_partial = zstd_decode_start(state->zstd, in, out))) return ST_OK;
    }
    ZSTD_DCtx *context = zstd_of_thread();
    if (!context) return error_nomem(err);
    size_t size = ZSTD_decompressDCtx(context, out->data, out->capacity, in.data, in.size);
    if (ZSTD_isError(size)) return zstd_failure(size, err);
    out->size = size;
    return ST_OK;
}

Status decode_blosc(CodecState *state, const Filter *filter, Bytes in, Output *out, Error *err) {
    (void)state, (void)filter;
    TRY(blosc_load(err));
    /* HDF5 may store a few bytes more than the frame, whose size is its fourth word. */
    Cursor header = cursor_over(in.data, in.size);
    cursor_take(&header, 12);
    size_t stored = cursor_le(&header, 4), size = 0, item = 0;
    if (stored > in.size || blosc.blosc_cbuffer_validate(in.data, stored, &size))
        return damaged(err);
    TRY(output_claim(out, size));
    int flags = 0, made;
    blosc.blosc_cbuffer_metainfo(in.data, &item, &flags);
    if (out->part && item && size == out->capacity && size % item == 0) {
        size_t first = out->part->start / item, count = (out->part->end + item - 1) / item - first;
        made = blosc.blosc_getitem(in.data, (int)first, (int)count, out->data + first * item);
        size = count * item;
        out->is_partial = true;
    } else {
        made = blosc.blosc_decompress_ctx(in.data, out->data, size, 1);
    }
    return made >= 0 && (size_t)made == size ? ST_OK : damaged(err);
}

Status decode_lz4_block(CodecState *state, const Filter *filter, Bytes in, Output *out,
                        Error *err) {
    (void)state, (void)filter;
    if (in.size > INT_MAX) return damaged(err);
    const char *from = (const char *)in.data;
    int capacity = (int)MIN(out->capacity, INT_MAX);
    int made = LZ4_decompress_safe(from, (char *)out->data, (int)in.size, capacity);
    if (made >= 0) return output_claim(out, (size_t)made);
    /* The library does not tell a full output from damage. */
    made = LZ4_decompress_safe_partial(from, (char *)out->data, (int)in.size, capacity, capacity);
    return made == capacity ? ST_LIMIT : damaged(err);
}

Status decode_lz4_sized(CodecState *state, const Filter *filter, Bytes in, Output *out,
                        Error *err) {
    (void)filter;
    Cursor c = cursor_over(in.data, in.size);
    TRY(output_claim(out, cursor_le(&c, 4)));
    if (c.failed) return damaged(err);
    return decode_exactly(decode_lz4_block, state, (Bytes){c.at, c.left}, out->data, out->size,
                          err);
}

Status decode_lz4_frame(CodecState *state, const Filter *filter, Bytes in, Output *out,
                        Error *err) {
    (void)filter;
    if (!state->lz4_frame &&
        LZ4F_isError(LZ4F_createDecompressionContext(&state->lz4_frame, LZ4F_VERSION)))
        return error_nomem(err);
    LZ4F_resetDecompressionContext(state->lz4_frame);
    const LZ4F_decompressOptions_t options = {.stableDst = 1};
    for (;;) {
        size_t taken = in.size, made = out->capacity - out->size;
        size_t awaited = LZ4F_decompress(state->lz4_frame, out->data + out->size, &made, in.data,
                                         &taken, &options);
        if (LZ4F_isError(awaited)) return damaged(err);
        out->size += made;
        in = (Bytes){in.data + taken, in.size - taken};
        if (!awaited && !in.size) return ST_OK;
        if (!taken && !made) return in.size ? ST_LIMIT : damaged(err);
    }
}

/* The total size and the block size, then each block after its stored size, all big-endian. */
Status decode_lz4_hdf5(CodecState *state, const Filter *filter, Bytes in, Output *out, Error *err) {
    (void)filter;
    Cursor c = cursor_over(in.data, in.size);
    TRY(output_claim(out, cursor_be(&c, 8)));
    size_t block = cursor_be(&c, 4);
    for (size_t done = 0; done < out->size; done += block) {
        size_t size = MIN(block, out->size - done);
        Cursor stored = cursor_split(&c, cursor_be(&c, 4));
        if (c.failed || !size) return damaged(err);
        if (stored.left == size)
            memcpy(out->data + done, stored.at, size);
        else
            TRY(decode_exactly(decode_lz4_block, state, (Bytes){stored.at, stored.left},
                               out->data + done, size, err));
    }
    return c.failed ? damaged(err) : ST_OK;
}

/* A control byte below 32 starts literals. Any other holds 3 bits of a match's length, 7 meaning
 * that a byte more follows, and the high 5 bits of its distance. */
Status decode_lzf(CodecState *state, const Filter *filter, Bytes in, Output *out, Error *err) {
    (void)state, (void)filter;
    size_t made = 0;
    for (Cursor c = cursor_over(in.data, in.size); c.left;) {
        size_t control = cursor_le(&c, 1), length = control >> 5;
        uint8_t *to = out->data + made;
        const uint8_t *from;
        if (length) {
            length += 2 + (length == 7 ? cursor_le(&c, 1) : 0);
            size_t distance = ((control & 31) << 8 | cursor_le(&c, 1)) + 1;
            if (distance > made) return damaged(err);
            from = to - distance;
        } else {
            length = control + 1;
            from = cursor_take(&c, length);
        }
        if (c.failed) return damaged(err);
        if (length > out->capacity - made) return ST_LIMIT;
        for (size_t i = 0; i < length; i++) to[i] = from[i]; /* a match may overlap itself */
        made += length;
    }
    return output_claim(out, made);
}

Status decode_snappy(CodecState *state, const Filter *filter, Bytes in, Output *out, Error *err) {
    (void)state, (void)filter;
    TRY(snappy_load(err));
    size_t size = out->capacity;
    snappy_status result =
        snappy.snappy_uncompress((const char *)in.data, in.size, (char *)out->data, &size);
    if (result == SNAPPY_OK) return output_claim(out, size);
    return result == SNAPPY_BUFFER_TOO_SMALL ? ST_LIMIT : damaged(err);
}

Status decode_bzip2(CodecState *state, const Filter *filter, Bytes in, Output *out, Error *err) {
    (void)state, (void)filter;
    TRY(bzip2_load(err));
    if (in.size > UINT_MAX) return damaged(err);
    unsigned size = (unsigned)MIN(out->capacity, UINT_MAX);
    int result = bzip2.BZ2_bzBuffToBuffDecompress((char *)out->data, &size, (char *)in.data,
                                                  (unsigned)in.size, 0, 0);
    if (result == BZ_OK) return output_claim(out, size);
    return result == BZ_OUTBUFF_FULL ? ST_LIMIT : damaged(err);
}

Status decode_szip(CodecState *state, const Filter *filter, Bytes in, Output *out, Error *err) {
    (void)state;
    enum { OPTIONS, BLOCK, BITS, SCANLINE, PARAMETER_COUNT };
    const uint32_t *given = filter->parameters;
    /* The library divides by these and allocates by them. */
    if (filter->parameter_count < PARAMETER_COUNT || given[BLOCK] < 2 || given[BLOCK] % 2 ||
        given[BLOCK] > SZ_MAX_PIXELS_PER_BLOCK || !given[BITS] ||
        (given[BITS] > 32 && given[BITS] != 64) || !given[SCANLINE] ||
        given[SCANLINE] > SZ_MAX_PIXELS_PER_SCANLINE)
        return error_set(err, ST_CORRUPT, "bad parameters");
    TRY(szip_load(err));
    Cursor c = cursor_over(in.data, in.size);
    TRY(output_claim(out, cursor_le(&c, 4)));
    SZ_com_t options = {.options_mask = (int)given[OPTIONS],
                        .bits_per_pixel = (int)given[BITS],
                        .pixels_per_block = (int)given[BLOCK],
                        .pixels_per_scanline = (int)given[SCANLINE]};
    if (c.failed || szip.SZ_BufftoBuffDecompress(out->data, &out->size, c.at, c.left, &options))
        return damaged(err);
    return ST_OK;
}

#include <inttypes.h>
#include <lz4.h>
#include <stdlib.h>
#include <string.h>

#include "base/cursor.h"
#include "codec/decoders.h"

enum { SUM_SIZE = 4 };
/* Each format's longest run over its shortest code. Blosc's best codec is zstd. */
enum {
    DEFLATE_RATIO = 258 * 4,
    ZSTD_RATIO = (128 << 10) / 4,
    LZ4_RATIO = 255,
    LZF_RATIO = 264 / 3,
    SNAPPY_RATIO = 64 / 3 + 1
};

static const struct {
    const char *name;
    Decoder *decode;
    SumCheck *check; /* instead of decode */
    uint32_t ratio;  /* the most that one byte can become; 0 if there is no useful bound */
} table[CODEC_COUNT] = {
    [CODEC_ZLIB] = {"deflate", .decode = decode_zlib, .ratio = DEFLATE_RATIO},
    [CODEC_GZIP] = {"gzip", .decode = decode_gzip, .ratio = DEFLATE_RATIO},
    [CODEC_ZSTD] = {"zstd", .decode = decode_zstd, .ratio = ZSTD_RATIO},
    [CODEC_BLOSC] = {"blosc", .decode = decode_blosc, .ratio = ZSTD_RATIO},
    [CODEC_LZ4_BLOCK] = {"lz4", .decode = decode_lz4_block, .ratio = LZ4_RATIO},
    [CODEC_LZ4_SIZED] = {"lz4", .decode = decode_lz4_sized, .ratio = LZ4_RATIO},
    [CODEC_LZ4_FRAME] = {"lz4", .decode = decode_lz4_frame, .ratio = LZ4_RATIO},
    [CODEC_LZ4_HDF5] = {"lz4", .decode = decode_lz4_hdf5, .ratio = LZ4_RATIO},
    [CODEC_LZF] = {"lzf", .decode = decode_lzf, .ratio = LZF_RATIO},
    [CODEC_SNAPPY] = {"snappy", .decode = decode_snappy, .ratio = SNAPPY_RATIO},
    [CODEC_BZIP2] = {"bzip2", .decode = decode_bzip2},
    [CODEC_SZIP] = {"szip", .decode = decode_szip},
    [CODEC_SHUFFLE] = {"shuffle", .decode = decode_shuffle, .ratio = 1},
    [CODEC_BITSHUFFLE] = {"bitshuffle", .decode = decode_bitshuffle},
    [CODEC_NBIT] = {"n-bit", .decode = decode_nbit},
    [CODEC_SCALE_OFFSET] = {"scale-offset", .decode = decode_scale_offset},
    [CODEC_FLETCHER32] = {"fletcher32", .check = check_fletcher32},
    [CODEC_CRC32C] = {"crc32c", .check = check_crc32c},
    [CODEC_CRC32] = {"crc32", .check = check_crc32},
    [CODEC_ADLER32] = {"adler32", .check = check_adler32},
};

void codecs_free(Codecs *codecs) {
    CodecState *state = codecs->state;
    if (!state) return;
    libdeflate_free_decompressor(state->deflate);
    ZSTD_freeDCtx(state->zstd);
    ZSTD_freeCCtx(state->zstd_compressor);
    LZ4F_freeDecompressionContext(state->lz4_frame);
    buffer_free(&state->stages[0]);
    buffer_free(&state->stages[1]);
    buffer_free(&state->block);
    free(state);
    codecs->state = NULL;
}

static Status codecs_start(Codecs *codecs, size_t filter_count, Error *err) {
    if (filter_count > MAX_FILTERS)
        return error_set(err, ST_LIMIT, "more than %d filters", MAX_FILTERS);
    if (!codecs->state) codecs->state = calloc(1, sizeof *codecs->state);
    return codecs->state ? ST_OK : error_nomem(err);
}

Status codec_check_claim(const Filter *filters, size_t count, uint64_t stored, uint64_t size,
                         Error *err) {
    uint64_t most = stored;
    for (const Filter *filter = filters; count--; filter++) {
        uint32_t ratio = table[filter->id].check ? 1 : table[filter->id].ratio;
        if (!ratio || __builtin_mul_overflow(most, ratio, &most)) return ST_OK;
    }
    if (size <= most) return ST_OK;
    return error_set(err, ST_CORRUPT,
                     "damaged data: %" PRIu64 " bytes cannot hold the %" PRIu64 " that are claimed",
                     stored, size);
}

Status decode_exactly(Decoder *decode, CodecState *state, Bytes in, void *out, size_t size,
                      Error *err) {
    Output output = {.data = out, .capacity = size};
    Status st = decode(state, NULL, in, &output, err);
    return st == ST_LIMIT || (!st && output.size != size) ? damaged(err) : st;
}

static Status strip_sum(const Filter *filter, Bytes *bytes, Error *err) {
    const char *name = table[filter->id].name;
    if (bytes->size < SUM_SIZE) return error_set(err, ST_CORRUPT, "%s: truncated data", name);
    bytes->size -= SUM_SIZE;
    Cursor sum = cursor_over(bytes->data + (filter->is_sum_first ? 0 : bytes->size), SUM_SIZE);
    if (filter->is_sum_first) bytes->data += SUM_SIZE;
    if (table[filter->id].check(*bytes, (uint32_t)cursor_le(&sum, SUM_SIZE))) return ST_OK;
    return error_set(err, ST_CORRUPT, "%s: damaged data: the checksum does not match", name);
}

/* Appends the result to `out`, trying ever larger sizes from `guess` up to `limit`. */
static Status decode_growing(CodecState *state, const Filter *filter, Bytes *bytes, size_t guess,
                             size_t limit, Buffer *out, Error *err) {
    const char *name = table[filter->id].name;
    size_t before = out->size;
    for (size_t capacity = MIN(guess, limit);;) {
        Output output = {.data = buffer_extend(out, capacity), .capacity = capacity};
        if (!output.data) return error_nomem(err);
        Status st = table[filter->id].decode(state, filter, *bytes, &output, err);
        out->size = before + (st ? 0 : output.size);
        if (!st) *bytes = (Bytes){output.data, output.size};
        if (st != ST_LIMIT) return st ? error_wrap(err, st, "%s", name) : ST_OK;
        if (capacity == limit || output.size > limit)
            return error_set(err, ST_LIMIT, "%s: decodes to more than %zu bytes", name, limit);
        TRY_IN(codec_check_claim(filter, 1, bytes->size, output.size, err), err, "%s", name);
        capacity = MIN(output.size > capacity ? output.size : capacity * 4 + 64, limit);
    }
}

/* Undoes all filters but the first, in scratch space. No stage is much larger than `limit`. */
static Status decode_later(CodecState *state, const Filter *filters, size_t count, size_t guess,
                           size_t limit, Bytes *bytes, Error *err) {
    size_t turn = 0, slack = MIN(limit, SIZE_MAX / 8) / 8 + 4096;
    limit = MIN(limit, SIZE_MAX - slack) + slack;
    for (size_t i = count; i-- > 1;) {
        if (table[filters[i].id].check) {
            TRY(strip_sum(&filters[i], bytes, err));
            continue;
        }
        Buffer *stage = &state->stages[turn++ % 2];
        if (stage->failed) buffer_free(stage);
        stage->size = 0;
        TRY(decode_growing(state, &filters[i], bytes, guess + SUM_SIZE * i, limit, stage, err));
    }
    return ST_OK;
}

static Status wrong_size(size_t found, size_t size, Error *err) {
    return error_set(err, ST_CORRUPT, "damaged data: %zu bytes where %zu belong", found, size);
}

Status codec_decode_part(Codecs *codecs, const Filter *filters, size_t count, Bytes in, void *out,
                         size_t size, ByteRange *part, Error *err) {
    TRY(codecs_start(codecs, count, err));
    Status st = decode_later(codecs->state, filters, count, size, size, &in, err);
    if (st) return st == ST_LIMIT ? error_wrap(err, ST_CORRUPT, "damaged data") : st;
    if (!count || table[filters->id].check) {
        if (count) TRY(strip_sum(filters, &in, err));
        if (in.size != size) return wrong_size(in.size, size, err);
        if (size) memcpy(out, in.data, size);
        *part = (ByteRange){0, size};
        return ST_OK;
    }
    bool is_cut = part->end - part->start < size - size / 8;
    Output output = {.data = out, .capacity = size, .part = is_cut ? part : NULL};
    st = table[filters->id].decode(codecs->state, filters, in, &output, err);
    if (st == ST_LIMIT) st = error_set(err, ST_CORRUPT, "damaged data: more than %zu bytes", size);
    if (!st && output.size != size) st = wrong_size(output.size, size, err);
    if (!output.is_partial) *part = (ByteRange){0, size};
    return st ? error_wrap(err, st, "%s", table[filters->id].name) : ST_OK;
}

Status codec_decode(Codecs *codecs, const Filter *filters, size_t count, Bytes in, void *out,
                    size_t size, Error *err) {
    return codec_decode_part(codecs, filters, count, in, out, size, &(ByteRange){0, size}, err);
}

Status codec_decode_unsized(Codecs *codecs, const Filter *filters, size_t count, Bytes in,
                            size_t limit, Buffer *out, Error *err) {
    TRY(codecs_start(codecs, count, err));
    size_t guess = in.size * 6;
    TRY(decode_later(codecs->state, filters, count, guess, limit, &in, err));
    if (count && table[filters->id].decode)
        return decode_growing(codecs->state, filters, &in, guess, limit, out, err);
    if (count) TRY(strip_sum(filters, &in, err));
    if (in.size > limit) return error_set(err, ST_LIMIT, "more than %zu bytes", limit);
    buffer_append(out, in.data, in.size);
    return buffer_status(out, err);
}

/* Returns the compressed size, or 0 on failure. */
static size_t compress_into(CodecState *state, CodecId id, int level, Bytes in, void *out,
                            size_t capacity) {
    if (id == CODEC_LZ4_BLOCK) {
        if (capacity > LZ4_MAX_INPUT_SIZE) return 0;
        return (size_t)LZ4_compress_default((const char *)in.data, out, (int)in.size,
                                            (int)capacity);
    }
    if (id == CODEC_LZ4_FRAME) {
        size_t size = LZ4F_compressFrame(out, capacity, in.data, in.size, NULL);
        return LZ4F_isError(size) ? 0 : size;
    }
    if (id != CODEC_ZSTD) return 0;
    if (!state->zstd_compressor && !(state->zstd_compressor = ZSTD_createCCtx())) return 0;
    ZSTD_CCtx_setParameter(state->zstd_compressor, ZSTD_c_compressionLevel, level);
    ZSTD_CCtx_setParameter(state->zstd_compressor, ZSTD_c_checksumFlag, 1);
    size_t size = ZSTD_compress2(state->zstd_compressor, out, capacity, in.data, in.size);
    return ZSTD_isError(size) ? 0 : size;
}

Status codec_compress(Codecs *codecs, CodecId id, int level, Bytes in, Buffer *out, Error *err) {
    TRY(codecs_start(codecs, 1, err));
    /* zstd's bound is above that of an LZ4 block, but for a few bytes. */
    size_t capacity = MAX(ZSTD_compressBound(in.size) + in.size / 4096 + 64,
                          LZ4F_compressFrameBound(in.size, NULL));
    void *room = buffer_extend(out, capacity);
    if (!room) return error_nomem(err);
    size_t size = compress_into(codecs->state, id, level, in, room, capacity);
    out->size -= capacity - size;
    if (size) return ST_OK;
    return error_set(err, ST_LIMIT, "%s: cannot compress %zu bytes", table[id].name, in.size);
}

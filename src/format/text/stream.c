#include "format/text/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "base/library.h"
#include "base/recode.h"

#define SYMBOLS(X) \
    X(isal_inflate_init) X(isal_gzip_header_init) X(isal_read_gzip_header) X(isal_inflate)
LIBRARY_DEFINE(isal, SYMBOLS)

enum { LOCAL_READ = 128 << 10, REMOTE_READ = 4 << 20, LARGEST_STEP = 16 << 20 };

/* libdeflate cannot stream, and zlib takes three times as long as this. */
typedef struct {
    struct inflate_state state;
    struct isal_gzip_header header;
    bool is_past_header;
} Gzip;

struct TextStream {
    Source *source;
    uint64_t offset; /* of the next read */
    Gzip *gzip;
    ZSTD_DStream *zstd;
    Buffer packed;
    size_t packed_used;
    bool is_inside_frame;
    bool is_converted;
    void *converter;
    Buffer unconverted;
};

static Status start(TextStream *stream, const char *encoding, Error *err) {
    const uint8_t *magic = (const uint8_t *)"text";
    if (source_size(stream->source) >= 4)
        TRY(source_view(stream->source, (Extent){0, 4}, &magic, err));
    if (!memcmp(magic, "\x1f\x8b", 2)) {
        TRY(isal_load(err));
        if (!(stream->gzip = malloc(sizeof(Gzip)))) return error_nomem(err);
    }
    if (!memcmp(magic, "\x28\xb5\x2f\xfd", 4) && !(stream->zstd = ZSTD_createDStream()))
        return error_nomem(err);
    if (!encoding) return ST_OK;
    stream->converter = iconv_open("UTF-8", encoding);
    stream->is_converted = (intptr_t)stream->converter != -1;
    return stream->is_converted ? ST_OK
                                : error_set(err, ST_INVALID, "unknown encoding '%s'", encoding);
}

Status text_stream_open(Source *source, const char *encoding, TextStream **out, Error *err) {
    TextStream *stream = calloc(1, sizeof *stream);
    if (stream) stream->source = source;
    Status st = stream ? start(stream, encoding, err) : error_nomem(err);
    if (st) text_stream_close(stream);
    *out = st ? NULL : stream;
    return st;
}

void text_stream_close(TextStream *stream) {
    if (!stream) return;
    free(stream->gzip);
    ZSTD_freeDStream(stream->zstd);
    if (stream->is_converted) iconv_close(stream->converter);
    buffer_free(&stream->packed);
    buffer_free(&stream->unconverted);
    free(stream);
}

bool text_stream_is_plain(const TextStream *stream) {
    return !stream->gzip && !stream->zstd && !stream->is_converted;
}

bool text_stream_has_ended(const TextStream *stream) {
    return stream->offset == source_size(stream->source) &&
           stream->packed_used == stream->packed.size && !stream->is_inside_frame;
}

static Status read_stored(TextStream *stream, size_t size, Buffer *out, Error *err) {
    Extent extent = {stream->offset, MIN(size, source_size(stream->source) - stream->offset)};
    void *at = buffer_extend(out, extent.size);
    stream->offset += extent.size;
    return at ? source_read(stream->source, extent, at, err) : error_nomem(err);
}

/* Each step returns the cause of a failure, or NULL. */
static const char *zstd_step(TextStream *stream, ZSTD_inBuffer *in, ZSTD_outBuffer *out) {
    size_t left = ZSTD_decompressStream(stream->zstd, out, in);
    stream->is_inside_frame = left;
    return ZSTD_isError(left) ? ZSTD_getErrorName(left) : NULL;
}

static const char *gzip_step(TextStream *stream, ZSTD_inBuffer *in, ZSTD_outBuffer *out) {
    Gzip *gzip = stream->gzip;
    struct inflate_state *state = &gzip->state;
    if (!stream->is_inside_frame) { /* a file may have many members */
        isal.isal_inflate_init(state);
        isal.isal_gzip_header_init(&gzip->header);
        state->crc_flag = ISAL_GZIP_NO_HDR_VER;
        gzip->is_past_header = false;
    }
    state->next_in = (uint8_t *)in->src + in->pos;
    state->avail_in = (uint32_t)(in->size - in->pos);
    state->next_out = out->dst;
    state->avail_out = (uint32_t)out->size;
    int result = gzip->is_past_header ? 0 : isal.isal_read_gzip_header(state, &gzip->header);
    if ((gzip->is_past_header = result == ISAL_DECOMP_OK)) result = isal.isal_inflate(state);
    in->pos = in->size - state->avail_in;
    out->pos = out->size - state->avail_out;
    stream->is_inside_frame = state->block_state != ISAL_BLOCK_FINISH;
    if (result == ISAL_DECOMP_OK || result == ISAL_END_INPUT) return NULL;
    return result == ISAL_INCORRECT_CHECKSUM ? "the checksum does not match" : "damaged data";
}

static Status read_inflated(TextStream *stream, size_t size, Buffer *out, Error *err) {
    if (!stream->gzip && !stream->zstd) return read_stored(stream, size, out, err);
    if (stream->packed_used == stream->packed.size) {
        stream->packed_used = stream->packed.size = 0;
        TRY(read_stored(stream, source_is_remote(stream->source) ? REMOTE_READ : LOCAL_READ,
                        &stream->packed, err));
    }
    ZSTD_inBuffer from = {stream->packed.data, stream->packed.size, stream->packed_used};
    ZSTD_outBuffer to = {buffer_extend(out, size), size, 0};
    if (!to.dst) return error_nomem(err);
    const char *cause = (stream->zstd ? zstd_step : gzip_step)(stream, &from, &to);
    out->size -= size - to.pos;
    stream->packed_used = from.pos;
    if (!cause && !from.size && !to.pos && stream->is_inside_frame) cause = "truncated";
    return cause ? error_set(err, ST_CORRUPT, "%s: %s", stream->zstd ? "zstd" : "gzip", cause)
                 : ST_OK;
}

static Status read_converted(TextStream *stream, size_t size, Buffer *out, Error *err) {
    Buffer *raw = &stream->unconverted;
    TRY(read_inflated(stream, size, raw, err));
    size_t left = raw->size, room = 4 * left;
    char *from = (char *)raw->data, *to = buffer_extend(out, room);
    if (!to) return error_nomem(err);
    bool failed =
        iconv(stream->converter, &from, &left, &to, &room) == (size_t)-1 && errno != EINVAL;
    out->size -= room;
    memmove(raw->data, from, raw->size = left); /* the start of a character */
    if (failed || (left && text_stream_has_ended(stream)))
        return error_set(err, ST_CORRUPT, "the text is not in the given encoding");
    return ST_OK;
}

Status text_stream_fill(TextStream *stream, size_t size, Buffer *out, Error *err) {
    if (!buffer_extend(out, 0)) return error_nomem(err);
    while (out->size < size && !text_stream_has_ended(stream))
        TRY((stream->is_converted ? read_converted : read_inflated)(
            stream, MIN(size - out->size, LARGEST_STEP), out, err));
    return ST_OK;
}

void text_blame_line(Source *source, const char *encoding, uint64_t offset, Error *err) {
    TextStream *stream;
    Buffer text = {0};
    Error unreadable;
    uint64_t feeds = 0, returns = 0;
    if (text_stream_open(source, encoding, &stream, &unreadable)) return;
    while (offset && !text_stream_fill(stream, MIN(offset, REMOTE_READ), &text, &unreadable) &&
           text.size) {
        for (size_t i = 0; i < text.size && offset; i++, offset--) {
            feeds += text.data[i] == '\n';
            returns += text.data[i] == '\r';
        }
        text.size = 0;
    }
    if (!offset) error_prefix(err, "line %" PRIu64, MAX(feeds, returns) + 1);
    buffer_free(&text);
    text_stream_close(stream);
}

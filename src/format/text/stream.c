#include "format/text/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "base/library.h"
#include "base/recode.h"

#define SYMBOLS(X) X(inflateInit2_) X(inflate) X(inflateReset) X(inflateEnd)
LIBRARY_DEFINE(zlib, SYMBOLS)

enum {
    LOCAL_READ = 128 << 10,
    REMOTE_READ = 4 << 20,
    LARGEST_STEP = 16 << 20,
    GZIP_WINDOW = 15 + 16
};

struct TextStream {
    Source *source;
    uint64_t offset; /* of the next read */
    z_stream *gzip;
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
        TRY(zlib_load(err));
        if (!(stream->gzip = calloc(1, sizeof(z_stream))) ||
            zlib.inflateInit2_(stream->gzip, GZIP_WINDOW, ZLIB_VERSION, sizeof(z_stream)) != Z_OK)
            return error_nomem(err);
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
    if (stream->gzip) zlib.inflateEnd(stream->gzip);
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

/* Returns the cause of a failure, or NULL. */
static const char *inflate_step(TextStream *stream, ZSTD_inBuffer *in, ZSTD_outBuffer *out) {
    if (stream->zstd) {
        size_t left = ZSTD_decompressStream(stream->zstd, out, in);
        stream->is_inside_frame = left;
        return ZSTD_isError(left) ? ZSTD_getErrorName(left) : NULL;
    }
    z_stream *gzip = stream->gzip;
    gzip->next_in = (Bytef *)in->src + in->pos;
    gzip->avail_in = (uInt)(in->size - in->pos);
    gzip->next_out = out->dst;
    gzip->avail_out = (uInt)out->size;
    int result = zlib.inflate(gzip, Z_NO_FLUSH);
    in->pos = in->size - gzip->avail_in;
    out->pos = out->size - gzip->avail_out;
    stream->is_inside_frame = result != Z_STREAM_END;
    if (result == Z_STREAM_END) zlib.inflateReset(gzip); /* another member may follow */
    if (result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR) return NULL;
    return gzip->msg ? gzip->msg : "bad data";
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
    const char *cause = inflate_step(stream, &from, &to);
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

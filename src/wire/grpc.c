#include "wire/grpc.h"

#include <ctype.h>
#include <stdlib.h>

LIBRARY_IMPLEMENT(nghttp2, NGHTTP2_SYMBOLS)

enum { MOST_BACKLOG = 16 << 10, READ_BYTES = 128 << 10 };
enum { MOST_STREAMS = 128, MOST_FRAME_BYTES = 1 << 20 };

bool http2_is_behind(const Http2 *http2) {
    return link_backlog(&http2->link) > MOST_BACKLOG;
}

/* Small frames are gathered, to go out together. */
static ssize_t queue_frame(nghttp2_session *session, const uint8_t *bytes, size_t size, int flags,
                           void *context) {
    (void)session, (void)flags;
    Http2 *http2 = context;
    if (http2_is_behind(http2)) return NGHTTP2_ERR_WOULDBLOCK;
    buffer_append(&http2->link.queue, bytes, size);
    return (ssize_t)size;
}

Status http2_callbacks(nghttp2_session_callbacks **out, Error *err) {
    TRY(nghttp2_load(err));
    if (nghttp2.nghttp2_session_callbacks_new(out)) return error_nomem(err);
    nghttp2.nghttp2_session_callbacks_set_send_callback(*out, queue_frame);
    return ST_OK;
}

Status http2_start(Http2 *http2, nghttp2_session_callbacks *callbacks, bool is_server, Error *err) {
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MOST_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, NGHTTP2_MAX_WINDOW_SIZE},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, MOST_FRAME_BYTES},
    };
    bool has_failed =
        (is_server ? nghttp2.nghttp2_session_server_new
                   : nghttp2.nghttp2_session_client_new)(&http2->session, callbacks, http2) ||
        nghttp2.nghttp2_submit_settings(http2->session, 0, settings, COUNT_OF(settings)) ||
        nghttp2.nghttp2_session_set_local_window_size(http2->session, 0, 0,
                                                      NGHTTP2_MAX_WINDOW_SIZE);
    nghttp2.nghttp2_session_callbacks_del(callbacks);
    return has_failed ? error_nomem(err) : ST_OK;
}

void http2_close(Http2 *http2) {
    if (http2->session) nghttp2.nghttp2_session_del(http2->session);
    http2->session = NULL;
    link_close(&http2->link);
}

static Status check(ssize_t code, Error *err) {
    if (code >= 0) return ST_OK;
    return error_set(err, ST_IO, "HTTP/2: %s", nghttp2.nghttp2_strerror((int)code));
}

Status http2_receive(Http2 *http2, size_t *size, Error *err) {
    uint8_t bytes[READ_BYTES]; /* above a TLS record, so that none is left half read */
    TRY(link_receive(&http2->link, bytes, sizeof bytes, size, err));
    return *size ? check(nghttp2.nghttp2_session_mem_recv(http2->session, bytes, *size), err)
                 : ST_OK;
}

Status http2_send(Http2 *http2, Error *err) {
    for (bool was_held = true; was_held && !http2->link.queue.failed;) {
        TRY(check(nghttp2.nghttp2_session_send(http2->session), err));
        was_held = http2_is_behind(http2);
        TRY(link_send(&http2->link, (Bytes){0}, err));
        if (link_backlog(&http2->link)) break;
    }
    return ST_OK;
}

void grpc_add_prefix(Buffer *out, size_t size) {
    buffer_le(out, 0, 1);
    buffer_le(out, __builtin_bswap32((uint32_t)size), 4);
}

Status grpc_take_message(Cursor *stream, size_t limit, Bytes *out, Error *err) {
    Cursor ahead = *stream;
    uint64_t is_compressed = cursor_le(&ahead, 1), size = cursor_be(&ahead, 4);
    *out = (Bytes){0};
    if (is_compressed) return error_set(err, ST_CORRUPT, "a message is compressed or malformed");
    if (size > limit) return error_set(err, ST_LIMIT, "a message is above %zu MiB", limit >> 20);
    const uint8_t *content = cursor_take(&ahead, size);
    if (ahead.failed) return ST_OK;
    *out = (Bytes){content, size};
    *stream = ahead;
    return ST_OK;
}

/* HTTP/2 forbids a space at either end of a value. */
void grpc_encode_text(const char *text, Buffer *out) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool is_inside = (const char *)at > text && at[1];
        bool is_plain = *at == ' ' ? is_inside : *at > ' ' && *at <= '~' && *at != '%';
        buffer_printf(out, is_plain ? "%c" : "%%%02X", *at);
    }
}

void grpc_decode_text(char *text) {
    for (const char *at = text; (*text = *at); text++, at++) {
        if (*at != '%' || !isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
            continue;
        *text = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
        at += 2;
    }
}

/* grpc.h: what gRPC's clients and servers share, over libnghttp2. A message is a byte that says
 * whether it is compressed, its size in 4 big-endian bytes, and its content. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "base/cursor.h"
#include "base/library.h"
#include "wire/link.h"

// clang-format off
#define NGHTTP2_SYMBOLS(X) \
    X(nghttp2_session_callbacks_new) X(nghttp2_session_callbacks_del) \
    X(nghttp2_session_callbacks_set_send_callback) \
    X(nghttp2_session_callbacks_set_send_data_callback) \
    X(nghttp2_session_callbacks_set_data_source_read_length_callback) \
    X(nghttp2_session_callbacks_set_on_begin_headers_callback) \
    X(nghttp2_session_callbacks_set_on_header_callback) \
    X(nghttp2_session_callbacks_set_on_data_chunk_recv_callback) \
    X(nghttp2_session_callbacks_set_on_frame_recv_callback) \
    X(nghttp2_session_callbacks_set_on_stream_close_callback) \
    X(nghttp2_session_server_new) X(nghttp2_session_client_new) X(nghttp2_session_del) \
    X(nghttp2_session_send) X(nghttp2_session_mem_recv) X(nghttp2_session_want_read) \
    X(nghttp2_session_want_write) X(nghttp2_session_resume_data) \
    X(nghttp2_session_set_local_window_size) X(nghttp2_session_get_last_proc_stream_id) \
    X(nghttp2_session_get_stream_user_data) X(nghttp2_session_set_stream_user_data) \
    X(nghttp2_submit_settings) X(nghttp2_submit_request) X(nghttp2_submit_response) \
    X(nghttp2_submit_trailer) X(nghttp2_submit_goaway) X(nghttp2_strerror)
// clang-format on
LIBRARY_DECLARE(nghttp2, NGHTTP2_SYMBOLS)

typedef enum {
    GRPC_OK = 0,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_NOT_FOUND = 5,
    GRPC_ALREADY_EXISTS = 6,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_ABORTED = 10,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_INTERNAL = 13,
    GRPC_UNAVAILABLE = 14,
    GRPC_UNAUTHENTICATED = 16,
} GrpcCode;

/* Embed it first in the state that is the session's user data. */
typedef struct {
    Link link;
    nghttp2_session *session;
} Http2;

/* Callbacks that send through the link, for the caller to add to and to pass to http2_start. */
Status http2_callbacks(nghttp2_session_callbacks **out, Error *err);
/* Takes the callbacks. The peer may send as fast as the socket is read. */
Status http2_start(Http2 *http2, nghttp2_session_callbacks *callbacks, bool is_server, Error *err);
void http2_close(Http2 *http2);
/* Reads once, and calls back for what came; *size is 0 if nothing did. */
Status http2_receive(Http2 *http2, size_t *size, Error *err);
/* Sends until there is no more or the socket is full. */
Status http2_send(Http2 *http2, Error *err);
/* Whether frames should wait for the socket. */
bool http2_is_behind(const Http2 *http2);

static inline nghttp2_nv http2_header(const char *name, const char *value) {
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

void grpc_add_prefix(Buffer *out, size_t size);
/* Takes the next message off a stream, or leaves out->data NULL if it has not all come. */
Status grpc_take_message(Cursor *stream, size_t limit, Bytes *out, Error *err);
/* For the trailer grpc-message. Decoding is in place. */
void grpc_encode_text(const char *text, Buffer *out);
void grpc_decode_text(char *text);

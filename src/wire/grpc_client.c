#include "wire/grpc_client.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "wire/grpc.h"

enum { CONNECT_SECONDS = 10, POLL_MILLISECONDS = 50, NO_STATUS = -1 };
enum { MOST_MESSAGE_BYTES = 1 << 30 };

struct GrpcClient {
    Http2 http2;
    const GrpcTarget *target;
    Buffer authorization;
    bool is_pharos;
    bool has_settings; /* so it speaks HTTP/2 */

    /* Of the current call. */
    int32_t stream;
    Buffer request, received;
    size_t sent, taken;
    int64_t last_news;
    bool has_ended;
    long status;
    Error message;
};

static int take_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *key,
                       size_t key_size, const uint8_t *bytes, size_t size, uint8_t flags,
                       void *context) {
    (void)session, (void)key_size, (void)flags;
    GrpcClient *client = context;
    const char *name = (const char *)key, *value = (const char *)bytes;
    if (frame->hd.stream_id != client->stream) return 0;
    client->is_pharos |= !strcmp(name, "pharos-version");
    if (!strcmp(name, "authorization")) {
        client->authorization.size = 0;
        buffer_append(&client->authorization, value, size);
    } else if (!strcmp(name, "grpc-status") && *value >= '0' && *value <= '9') {
        client->status = strtol(value, NULL, 10);
    } else if (!strcmp(name, "grpc-message")) {
        error_format(&client->message, "%s", value);
        grpc_decode_text(client->message.text);
    } else if (!strcmp(name, ":status") && strcmp(value, "200") != 0) {
        error_format(&client->message, "HTTP status %s", value);
    }
    return 0;
}

static int take_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes,
                     size_t size, void *context) {
    (void)session, (void)flags;
    GrpcClient *client = context;
    if (stream != client->stream) return 0;
    buffer_append(&client->received, bytes, size);
    client->last_news = clock_steady();
    return 0;
}

static int end_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    (void)session;
    GrpcClient *client = context;
    client->has_settings |= frame->hd.type == NGHTTP2_SETTINGS;
    client->has_ended |= frame->hd.type == NGHTTP2_HEADERS &&
                         frame->hd.stream_id == client->stream &&
                         frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    return 0;
}

static int end_stream(nghttp2_session *session, int32_t stream, uint32_t code, void *context) {
    (void)session, (void)code;
    GrpcClient *client = context;
    client->has_ended |= stream == client->stream;
    return 0;
}

static ssize_t give_request(nghttp2_session *session, int32_t stream, uint8_t *out, size_t room,
                            uint32_t *flags, nghttp2_data_source *source, void *context) {
    (void)session, (void)source;
    GrpcClient *client = context;
    if (stream != client->stream) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    size_t size = MIN(room, client->request.size - client->sent);
    memcpy(out, client->request.data + client->sent, size);
    if ((client->sent += size) == client->request.size) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)size;
}

/* A server that has not yet spoken gets less patience than one that is at work. */
static Status check_patience(const GrpcClient *client, Error *err) {
    uint64_t seconds = client->target->timeout_seconds;
    if (!client->has_settings) seconds = MIN(seconds, CONNECT_SECONDS);
    TRY(access_check_cancelled(client->target->access, err));
    if (clock_steady() - client->last_news < (int64_t)seconds * NANOS_PER_SECOND) return ST_OK;
    return error_set(err, ST_IO, "no answer for %d seconds%s", (int)seconds,
                     client->has_settings ? " (PHAROS_REMOTE_TIMEOUT_SECS)" : "");
}

static bool await_socket(const GrpcClient *client, short events) {
    return poll(&(struct pollfd){client->http2.link.socket, events, 0}, 1, POLL_MILLISECONDS) > 0;
}

static Status connect_to(GrpcClient *client, const struct addrinfo *address, Error *err) {
    link_close(&client->http2.link);
    client->last_news = clock_steady();
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    client->http2.link.socket = fd;
    int cause = fd < 0 || connect(fd, address->ai_addr, address->ai_addrlen) ? errno : 0;
    if (cause == EINPROGRESS) {
        while (!await_socket(client, POLLOUT)) TRY(check_patience(client, err));
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    }
    if (cause) return error_set(err, ST_IO, "%s", strerror(cause));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return ST_OK;
}

static Status open_socket(GrpcClient *client, Error *err) {
    struct addrinfo *addresses;
    int failure = getaddrinfo(client->target->host, client->target->port,
                              &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (failure) return error_set(err, ST_IO, "%s", gai_strerror(failure));
    Status st = ST_IO;
    for (const struct addrinfo *at = addresses; at && st == ST_IO; at = at->ai_next)
        st = connect_to(client, at, err);
    freeaddrinfo(addresses);
    return st;
}

/* Sends what it can, and reads once or waits a moment. */
static Status advance(GrpcClient *client, Error *err) {
    size_t size;
    TRY(http2_send(&client->http2, err));
    TRY(http2_receive(&client->http2, &size, err));
    TRY(buffer_status(&client->received, err));
    if (!nghttp2.nghttp2_session_want_read(client->http2.session) && !client->has_ended)
        return error_set(err, ST_IO, "the connection was given up");
    if (size) return check_patience(client, err);
    TRY(http2_send(&client->http2, err)); /* the read may have ended a TLS handshake */
    await_socket(client, link_events(&client->http2.link));
    return check_patience(client, err);
}

static Status start(GrpcClient *client, Error *err) {
    const GrpcTarget *target = client->target;
    nghttp2_session_callbacks *callbacks;
    TRY(open_socket(client, err));
    if (target->tls) TRY(link_secure(&client->http2.link, target->tls, target->host, err));
    TRY(http2_callbacks(&callbacks, err));
    nghttp2.nghttp2_session_callbacks_set_on_header_callback(callbacks, take_header);
    nghttp2.nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, take_data);
    nghttp2.nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, end_frame);
    nghttp2.nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, end_stream);
    TRY(http2_start(&client->http2, callbacks, false, err));
    while (!client->has_settings)
        TRY_IN(advance(client, err), err, "it does not answer as Flight SQL %s TLS",
               target->tls ? "with" : "without");
    return ST_OK;
}

Status grpc_connect(const GrpcTarget *target, GrpcClient **out, Error *err) {
    if (!(*out = malloc(sizeof **out))) return error_nomem(err);
    **out = (GrpcClient){.http2.link.socket = -1, .target = target};
    TRY_IN(start(*out, err), err, "cannot connect");
    return ST_OK;
}

void grpc_close(GrpcClient *client) {
    if (!client) return;
    http2_close(&client->http2);
    buffer_free(&client->authorization);
    buffer_free(&client->request);
    buffer_free(&client->received);
    free(client);
}

Status grpc_call(GrpcClient *client, const char *path, const char *authorization, Buffer *messages,
                 size_t count, Error *err) {
    const GrpcTarget *target = client->target;
    client->request.size = client->received.size = client->sent = client->taken = 0;
    client->has_ended = false;
    client->status = NO_STATUS;
    client->message.text[0] = '\0';
    for (Buffer *message = messages; message < messages + count; message++) {
        grpc_add_prefix(&client->request, message->size);
        buffer_append(&client->request, message->data, message->size);
        client->request.failed |= message->failed;
        buffer_free(message);
    }
    TRY(buffer_status(&client->request, err));
    char authority[NI_MAXHOST + NI_MAXSERV];
    snprintf(authority, sizeof authority, strchr(target->host, ':') ? "[%s]:%s" : "%s:%s",
             target->host, target->port);
    nghttp2_nv headers[] = {http2_header(":method", "POST"),
                            http2_header(":scheme", target->tls ? "https" : "http"),
                            http2_header(":authority", authority),
                            http2_header(":path", path),
                            http2_header("te", "trailers"),
                            http2_header("content-type", "application/grpc"),
                            http2_header("user-agent", "pharos/" PHAROS_VERSION),
                            http2_header("authorization", authorization ? authorization : "")};
    client->stream = nghttp2.nghttp2_submit_request(
        client->http2.session, NULL, headers, COUNT_OF(headers) - !authorization,
        &(nghttp2_data_provider){.read_callback = give_request}, NULL);
    return client->stream > 0 ? ST_OK : error_set(err, ST_IO, "cannot start a call");
}

static Status check_end(const GrpcClient *client, Error *err) {
    const char *message = client->message.text;
    if (client->status == NO_STATUS)
        return error_set(err, ST_IO, "the reply broke off%s%s", *message ? ": " : "", message);
    if (client->status == GRPC_OK)
        return client->taken < client->received.size
                   ? error_set(err, ST_IO, "the reply broke off inside a message")
                   : ST_OK;
    Status st = client->status == GRPC_UNAVAILABLE ? ST_IO : ST_INVALID;
    return *message ? error_set(err, st, "%s", message)
                    : error_set(err, st, "gRPC status %ld", client->status);
}

Status grpc_next(GrpcClient *client, Bytes *out, Error *err) {
    Buffer *received = &client->received;
    for (client->last_news = clock_steady();;) {
        size_t left = received->size - client->taken;
        Cursor stream = cursor_over(left ? received->data + client->taken : NULL, left);
        TRY(grpc_take_message(&stream, MOST_MESSAGE_BYTES, out, err));
        client->taken += left - stream.left;
        if (out->data) return ST_OK;
        if (client->has_ended) return check_end(client, err);
        if (left && client->taken) memmove(received->data, stream.at, left);
        received->size = left;
        client->taken = 0;
        TRY(advance(client, err));
    }
}

const char *grpc_authorization(GrpcClient *client) {
    return buffer_text(&client->authorization);
}

bool grpc_is_pharos(const GrpcClient *client) {
    return client->is_pharos;
}

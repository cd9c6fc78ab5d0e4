/* One HTTP/2 connection, on its API thread. Rows go from the writer's buffers to the socket. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/flight/rpc.h"

/* What the socket does not take of a frame is copied, so frames are not as large as they may be. */
enum { FRAME_BYTES = 1 << 20, FRAME_HEAD_SIZE = 9, SMALL_BYTES = 4 << 10 };
enum { MOST_HEADER_BYTES = 8 << 10, READS_IN_A_TURN = 16 };

static Rpc *call_of(nghttp2_session *session, int32_t stream) {
    return nghttp2.nghttp2_session_get_stream_user_data(session, stream);
}

static int begin_call(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    Connection *connection = context;
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST) return 0;
    Rpc *rpc = rpc_create(connection, frame->hd.stream_id);
    if (!rpc) return NGHTTP2_ERR_CALLBACK_FAILURE;
    rpc->next = connection->calls;
    connection->calls = rpc;
    return nghttp2.nghttp2_session_set_stream_user_data(session, rpc->stream, rpc);
}

static int take_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                       size_t name_size, const uint8_t *value, size_t size, uint8_t flags,
                       void *context) {
    (void)name_size, (void)flags, (void)context;
    Rpc *rpc = call_of(session, frame->hd.stream_id);
    if (!rpc || frame->headers.cat != NGHTTP2_HCAT_REQUEST) return 0;
    bool is_path = !strcmp((const char *)name, ":path");
    if (!is_path && (strcmp((const char *)name, "authorization") != 0 || rpc->authorization))
        return 0;
    const char *copy =
        size > MOST_HEADER_BYTES ? NULL : arena_strdup(&rpc->request.arena, (const char *)value);
    if (copy) *(is_path ? &rpc->path : &rpc->authorization) = copy;
    return copy ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int take_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes,
                     size_t size, void *context) {
    (void)flags;
    Connection *connection = context;
    Rpc *rpc = call_of(session, stream);
    if (!rpc) return 0;
    if ((connection->received += size) > MOST_RECEIVED_BYTES + SMALL_BYTES)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    rpc_take(rpc, (Bytes){bytes, size}, false);
    return 0;
}

static int end_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    (void)context;
    bool can_end = frame->hd.type == NGHTTP2_DATA || frame->hd.type == NGHTTP2_HEADERS;
    Rpc *rpc = can_end ? call_of(session, frame->hd.stream_id) : NULL;
    if (rpc && frame->hd.flags & NGHTTP2_FLAG_END_STREAM) rpc_take(rpc, (Bytes){0}, true);
    return 0;
}

static int end_call(nghttp2_session *session, int32_t stream, uint32_t code, void *context) {
    (void)code;
    Connection *connection = context;
    Rpc *rpc = call_of(session, stream), **link = &connection->calls;
    if (!rpc) return 0;
    while (*link != rpc) link = &(*link)->next;
    *link = rpc->next;
    connection->received -= MIN(rpc->received.size, connection->received);
    rpc_abandon(rpc);
    return 0;
}

/* What comes next of the parcel that is being sent: of its head, or else of its body. */
static Bytes unsent(const Rpc *rpc) {
    const Parcel *parcel = &rpc->sending;
    if (rpc->sent < parcel->head.size)
        return (Bytes){parcel->head.data + rpc->sent, parcel->head.size - rpc->sent};
    size_t at = parcel->body_start + rpc->sent - parcel->head.size;
    return at < parcel->body.size ? (Bytes){parcel->body.data + at, parcel->body.size - at}
                                  : (Bytes){0};
}

/* True if nothing will follow the parcel that it takes. */
static bool take_parcel(Rpc *rpc) {
    Parcel empty = rpc->sending;
    rpc->sent = empty.head.size = empty.body.size = empty.body_start = 0;
    pthread_mutex_lock(&rpc->request.lock);
    rpc->sending = rpc->queued;
    rpc->queued = empty;
    bool has_ended = rpc->has_ended;
    pthread_cond_signal(&rpc->request.drained);
    pthread_mutex_unlock(&rpc->request.lock);
    return has_ended;
}

static int submit_status(nghttp2_session *session, const Rpc *rpc) {
    char code[8];
    Buffer text = {0};
    snprintf(code, sizeof code, "%d", rpc->code);
    grpc_encode_text(rpc->failure.text, &text);
    nghttp2_nv trailers[] = {http2_header("grpc-status", code),
                             http2_header("grpc-message", buffer_text(&text))};
    int failure = nghttp2.nghttp2_submit_trailer(session, rpc->stream, trailers, rpc->code ? 2 : 1);
    buffer_free(&text);
    if (failure || !rpc->ends_connection) return failure;
    return nghttp2.nghttp2_submit_goaway(session, 0,
                                         nghttp2.nghttp2_session_get_last_proc_stream_id(session),
                                         NGHTTP2_PROTOCOL_ERROR, NULL, 0);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the library fixes the signature
static ssize_t offer_data(nghttp2_session *session, int32_t stream, uint8_t *unused, size_t room,
                          uint32_t *flags, nghttp2_data_source *source, void *context) {
    (void)stream, (void)unused, (void)context;
    Rpc *rpc = source->ptr;
    bool has_ended = !unsent(rpc).size && take_parcel(rpc);
    if (unsent(rpc).size) {
        *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
        return (ssize_t)MIN(room, unsent(rpc).size);
    }
    if (!has_ended) return NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return submit_status(session, rpc) ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static ssize_t choose_frame_size(nghttp2_session *session, uint8_t type, int32_t stream,
                                 int32_t session_window, int32_t stream_window, uint32_t most,
                                 void *context) {
    (void)session, (void)type, (void)stream, (void)session_window, (void)stream_window;
    (void)context;
    return MIN(most, FRAME_BYTES); /* the library applies the windows */
}

static int send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *head,
                     size_t size, nghttp2_data_source *source, void *context) {
    (void)session, (void)frame;
    Http2 *http2 = context;
    Rpc *rpc = source->ptr;
    if (http2_is_behind(http2)) return NGHTTP2_ERR_WOULDBLOCK;
    Bytes bytes = {unsent(rpc).data, size};
    rpc->sent += size;
    buffer_append(&http2->link.queue, head, FRAME_HEAD_SIZE);
    if (size > SMALL_BYTES)
        return link_send(&http2->link, bytes, &(Error){""}) ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
    buffer_append(&http2->link.queue, bytes.data, size);
    return 0;
}

static bool advance_reply(nghttp2_session *session, Rpc *rpc) {
    if (rpc->is_replying)
        return nghttp2.nghttp2_session_resume_data(session, rpc->stream) != NGHTTP2_ERR_NOMEM;
    pthread_mutex_lock(&rpc->request.lock);
    rpc->is_replying = rpc->queued.head.size || rpc->has_ended;
    pthread_mutex_unlock(&rpc->request.lock);
    if (!rpc->is_replying) return true;
    nghttp2_nv headers[] = {http2_header(":status", "200"),
                            http2_header("content-type", "application/grpc"),
                            http2_header("pharos-version", PHAROS_VERSION),
                            http2_header("authorization", rpc->token ? rpc->token : "")};
    return !nghttp2.nghttp2_submit_response(session, rpc->stream, headers,
                                            COUNT_OF(headers) - !rpc->token,
                                            &(nghttp2_data_provider){{.ptr = rpc}, offer_data});
}

static Status start(Connection *connection, const Tls *tls, Error *err) {
    nghttp2_session_callbacks *callbacks;
    setsockopt(connection->http2.link.socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (tls) TRY(link_secure(&connection->http2.link, tls, NULL, err));
    TRY(http2_callbacks(&callbacks, err));
    nghttp2.nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, begin_call);
    nghttp2.nghttp2_session_callbacks_set_on_header_callback(callbacks, take_header);
    nghttp2.nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, take_data);
    nghttp2.nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, end_frame);
    nghttp2.nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, end_call);
    nghttp2.nghttp2_session_callbacks_set_send_data_callback(callbacks, send_data);
    nghttp2.nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks,
                                                                           choose_frame_size);
    TRY(http2_start(&connection->http2, callbacks, true, err));
    return http2_send(&connection->http2, err);
}

Connection *connection_open(Server *server, int socket, int alarm) {
    Connection *connection = malloc(sizeof *connection);
    if (!connection) {
        close(socket);
        return NULL;
    }
    *connection = (Connection){.http2.link.socket = socket,
                               .server = server,
                               .alarm = alarm,
                               .references = 1,
                               .last_active = clock_steady()};
    if (!start(connection, server->tls, &(Error){""})) return connection;
    http2_close(&connection->http2);
    free(connection);
    return NULL;
}

bool connection_serve(Connection *connection, bool is_readable) {
    Http2 *http2 = &connection->http2;
    Error err;
    for (size_t size = is_readable, reads = 0; size && reads < READS_IN_A_TURN; reads++)
        if (http2_receive(http2, &size, &err)) return false;
    if (atomic_exchange(&connection->has_news, false))
        for (Rpc *rpc = connection->calls; rpc; rpc = rpc->next)
            if (!advance_reply(http2->session, rpc)) return false;
    connection->last_active = clock_steady();
    return !http2_send(http2, &err) &&
           (link_backlog(&http2->link) || nghttp2.nghttp2_session_want_read(http2->session) ||
            nghttp2.nghttp2_session_want_write(http2->session));
}

void connection_close(Connection *connection) {
    shutdown(connection->http2.link.socket, SHUT_RDWR);
    for (Rpc *rpc; (rpc = connection->calls);) {
        connection->calls = rpc->next;
        rpc_abandon(rpc);
    }
    connection_release(connection);
}

void connection_release(Connection *connection) {
    if (--connection->references) return;
    http2_close(&connection->http2);
    free(connection);
}

/* A call's life, from its first message to its status. */
#include "server/flight/rpc.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/log.h"
#include "wire/protobuf.h"

Rpc *rpc_create(Connection *connection, int32_t stream) {
    Rpc *rpc = malloc(sizeof *rpc);
    if (!rpc) return NULL;
    *rpc = (Rpc){.request = {.server = connection->server,
                             .socket = connection->http2.link.socket,
                             .arrived = clock_steady(),
                             .references = 1,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .drained = PTHREAD_COND_INITIALIZER},
                 .path = "",
                 .connection = connection,
                 .stream = stream};
    connection->references++;
    connection->server->open_requests++;
    return rpc;
}

static void release(Rpc *rpc) {
    Request *request = &rpc->request;
    if (--request->references) return;
    Buffer *buffers[] = {&rpc->received, &rpc->queued.head, &rpc->queued.body, &rpc->sending.head,
                         &rpc->sending.body};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) buffer_free(buffers[i]);
    connection_release(rpc->connection);
    json_decref(request->shown);
    arena_free(&request->arena);
    pthread_cond_destroy(&request->drained);
    pthread_mutex_destroy(&request->lock);
    free(rpc);
}

void rpc_abandon(Rpc *rpc) {
    Server *server = rpc->request.server;
    pthread_mutex_lock(&server->lock);
    if (rpc->request.link) request_cancel(&rpc->request, "the client stopped it");
    pthread_mutex_unlock(&server->lock);
    release(rpc);
    server->open_requests--;
}

static void tell_api_thread(Rpc *rpc) {
    if (!atomic_exchange(&rpc->connection->has_news, true))
        eventfd_write(rpc->connection->alarm, 1);
}

/* pyarrow takes the code CANCELLED for its own user's Ctrl-C. */
static GrpcCode code_of(Status status) {
    static const GrpcCode codes[] = {
        [ST_NOMEM] = GRPC_RESOURCE_EXHAUSTED, [ST_IO] = GRPC_INTERNAL,
        [ST_CORRUPT] = GRPC_INTERNAL,         [ST_UNSUPPORTED] = GRPC_UNIMPLEMENTED,
        [ST_INVALID] = GRPC_INVALID_ARGUMENT, [ST_NOT_FOUND] = GRPC_NOT_FOUND,
        [ST_EXISTS] = GRPC_ALREADY_EXISTS,    [ST_DENIED] = GRPC_PERMISSION_DENIED,
        [ST_LIMIT] = GRPC_RESOURCE_EXHAUSTED, [ST_CANCELLED] = GRPC_ABORTED};
    return codes[status];
}

static void finish(Rpc *rpc, Status status, const Error *err) {
    if (status) log_write(LOG_DEBUG, "%s: %s", rpc->path, err->text);
    pthread_mutex_lock(&rpc->request.lock);
    if (status) rpc->failure = *err;
    if (!status || !rpc->code) rpc->code = code_of(status);
    rpc->has_ended = true;
    pthread_mutex_unlock(&rpc->request.lock);
    tell_api_thread(rpc);
}

static void run_job(Job *job) {
    Rpc *rpc = (Rpc *)job;
    Request *request = &rpc->request;
    Error err = {""};
    server_yield_priority();
    Status st = request->route->handle(request, &err);
    finish(rpc, request_end_query(request, st, &err), &err);
    pthread_mutex_lock(&request->server->lock);
    request_delist(request);
    pthread_mutex_unlock(&request->server->lock);
    release(rpc);
}

static void dispatch(Rpc *rpc) {
    Request *request = &rpc->request;
    request->route = flight_route(rpc);
    request->job.run = run_job;
    if (request->route->is_query) flight_guess_user(rpc);
    pthread_mutex_lock(&request->server->lock);
    request->references++;
    bool is_taken = request_enlist(request);
    pthread_mutex_unlock(&request->server->lock);
    if (is_taken) return;
    request->references--;
    rpc->code = GRPC_UNAVAILABLE;
    finish(rpc, ST_CANCELLED, &(Error){SERVER_STOPPING});
}

/* Some clients wait for the reply to their first message before they end the call. */
static Status find_first_message(Rpc *rpc, bool *is_ready, Error *err) {
    Cursor stream = cursor_over(rpc->received.data, rpc->received.size);
    Bytes message;
    TRY(buffer_status(&rpc->received, err));
    TRY(grpc_take_message(&stream, MOST_RECEIVED_BYTES, &message, err));
    *is_ready = message.data || rpc->has_all;
    if (!message.data)
        return rpc->has_all && stream.left ? error_set(err, ST_CORRUPT, "a message is cut short")
                                           : ST_OK;
    rpc->message =
        (Bytes){arena_copy(&rpc->request.arena, message.data, message.size), message.size};
    return rpc->message.data ? proto_check(rpc->message, err) : error_nomem(err);
}

void rpc_take(Rpc *rpc, Bytes bytes, bool is_last) {
    pthread_mutex_lock(&rpc->request.lock);
    buffer_append(&rpc->received, bytes.data, bytes.size);
    if ((rpc->has_all = is_last)) pthread_cond_signal(&rpc->request.drained);
    pthread_mutex_unlock(&rpc->request.lock);
    if (rpc->is_dispatched) return;
    Error err;
    Status st = find_first_message(rpc, &rpc->is_dispatched, &err);
    if (st) {
        rpc->is_dispatched = rpc->ends_connection = true;
        finish(rpc, st, &err);
    } else if (rpc->is_dispatched) {
        dispatch(rpc);
    }
}

/* With the request's lock held. A client that does nothing may not keep a query's turn for ever. */
static Status await_client(Request *request, Error *err) {
    int seconds = (int)request->server->settings->client_idle_secs;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    if (request->cancel_reason) return error_set(err, ST_CANCELLED, "the query was cancelled");
    if (!pthread_cond_timedwait(&request->drained, &request->lock, &deadline)) return ST_OK;
    return error_set(err, ST_CANCELLED, "the client did nothing for %d seconds", seconds);
}

Status rpc_receive_all(Rpc *rpc, Cursor *out, Error *err) {
    Status st = ST_OK;
    pthread_mutex_lock(&rpc->request.lock);
    while (!st && !rpc->has_all) st = await_client(&rpc->request, err);
    pthread_mutex_unlock(&rpc->request.lock);
    if (st) return st;
    *out = cursor_over(rpc->received.data, rpc->received.size);
    return buffer_status(&rpc->received, err);
}

static Status enqueue(Rpc *rpc, const Buffer *head, Buffer *body, size_t start, Error *err) {
    Parcel *parcel = &rpc->queued;
    size_t size = head->size + body->size - start;
    TRY(buffer_status(head, err));
    if (size > INT32_MAX) return error_set(err, ST_LIMIT, "a batch of rows is above 2 GiB");
    while (parcel->head.size) TRY(await_client(&rpc->request, err));
    grpc_add_prefix(&parcel->head, size);
    buffer_append(&parcel->head, head->data, head->size);
    if (parcel->head.failed) parcel->head.size = 0;
    TRY(buffer_status(&parcel->head, err));
    Buffer spare = parcel->body;
    parcel->body = *body;
    parcel->body_start = start;
    *body = spare;
    return ST_OK;
}

Status rpc_reply_parts(Rpc *rpc, Buffer *head, Buffer *body, size_t start, Error *err) {
    pthread_mutex_lock(&rpc->request.lock);
    Status st = enqueue(rpc, head, body, start, err);
    pthread_mutex_unlock(&rpc->request.lock);
    buffer_free(head);
    tell_api_thread(rpc);
    return st;
}

Status rpc_reply(Rpc *rpc, Buffer *message, Error *err) {
    Buffer spare = {0};
    Status st = rpc_reply_parts(rpc, message, &spare, 0, err);
    buffer_free(&spare);
    return st;
}

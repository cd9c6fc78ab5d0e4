/* Replies, whole or streamed. A stream's handler waits while its client is behind. */
#include <inttypes.h>
#include <stddef.h>
#include <unistd.h>

#include "server/internal.h"

enum { MOST_QUEUED_BYTES = 1 << 20, SEND_BYTES = 256 << 10 };

static Request *sink_request(Sink *sink) {
    return (Request *)((char *)sink - offsetof(Request, sink));
}

static void swap_buffers(Buffer *a, Buffer *b) {
    Buffer first = *a;
    *a = *b;
    *b = first;
}

static Status stream_write(Sink *sink, Buffer *bytes, Error *err) {
    Request *request = sink_request(sink);
    Reply *reply = &request->reply;
    pthread_mutex_lock(&request->lock);
    /* A large piece waits for an empty queue, where it need not be copied. */
    while (reply->is_streaming && !request->cancel_reason && reply->body.size &&
           reply->body.size + bytes->size > MOST_QUEUED_BYTES)
        pthread_cond_wait(&request->drained, &request->lock);
    if (reply->body.size)
        buffer_append(&reply->body, bytes->data, bytes->size);
    else
        swap_buffers(&reply->body, bytes);
    Status st = request->cancel_reason ? error_set(err, ST_CANCELLED, "the query was cancelled")
                                       : buffer_status(&reply->body, err);
    if (!st && !reply->is_streaming && reply->body.size > reply->held_bytes)
        reply->is_streaming = true;
    if (reply->is_streaming) request_wake(request);
    pthread_mutex_unlock(&request->lock);
    return st;
}

static Status adopt_file(Sink *sink, int file, uint64_t size, Error *err) {
    (void)err;
    Reply *reply = &sink_request(sink)->reply;
    reply->file = file;
    reply->size = size;
    return ST_OK;
}

/* Told of an error here, libmicrohttpd 1.0 may hold the socket for minutes. It frees one at once on
 * which it has failed to send. */
static ssize_t break_off(const Request *request, char *out) {
    shutdown(request->socket, SHUT_RDWR); /* fails only if the client has reset it */
    *out = 0;
    return 1;
}

static ssize_t stream_read(void *context, uint64_t position, char *out, size_t room) {
    (void)position;
    Request *request = context;
    Reply *reply = &request->reply;
    if (reply->sent == reply->sending.size) {
        pthread_mutex_lock(&request->lock);
        reply->sent = reply->sending.size = 0;
        swap_buffers(&reply->sending, &reply->body);
        bool has_ended = reply->has_ended;
        if (!reply->sending.size && !has_ended) request_suspend(request);
        pthread_cond_signal(&request->drained);
        pthread_mutex_unlock(&request->lock);
        if (!reply->sending.size && has_ended)
            return reply->is_cut ? break_off(request, out) : MHD_CONTENT_READER_END_OF_STREAM;
    }
    size_t size = MIN(room, reply->sending.size - reply->sent);
    if (size) memcpy(out, reply->sending.data + reply->sent, size);
    reply->sent += size;
    return (ssize_t)size;
}

void reply_init(Request *request) {
    request->reply = (Reply){.file = -1, .size = MHD_SIZE_UNKNOWN};
    request->sink = (Sink){.write = stream_write, .adopt = adopt_file};
}

void reply_free(Request *request) {
    if (request->reply.file >= 0) close(request->reply.file);
    buffer_free(&request->reply.body);
    buffer_free(&request->reply.sending);
}

void reply_header(Request *request, const char *name, const char *value) {
    Reply *reply = &request->reply;
    if (reply->header_count == MOST_REPLY_HEADERS) return;
    reply->headers[reply->header_count][0] = name;
    reply->headers[reply->header_count++][1] = value;
}

void reply_text(Request *request, const char *media_type, const char *text) {
    reply_header(request, "Content-Type", media_type);
    buffer_puts(&request->reply.body, text);
}

Status reply_json(Request *request, json_t *value, Error *err) {
    reply_header(request, "Content-Type", "application/json");
    json_append(&request->reply.body, value);
    json_decref(value);
    return buffer_status(&request->reply.body, err);
}

/* RFC 6266: a name that is not plain ASCII goes into `filename*`, and `filename` has a stand-in. */
Status reply_attachment(Request *request, const char *media_type, const char *name, Error *err) {
    Buffer value = {0};
    bool is_plain = true;
    buffer_puts(&value, "attachment; filename=\"");
    for (const char *at = name; *at; at++) {
        bool is_safe = *at >= ' ' && *at <= '~' && !strchr("\"\\%", *at);
        buffer_append(&value, is_safe ? at : "_", 1);
        is_plain &= is_safe;
    }
    buffer_puts(&value, is_plain ? "\"" : "\"; filename*=UTF-8''");
    for (const char *at = name; *at && !is_plain; at++) buffer_printf(&value, "%%%02X", *at & 0xFF);
    const char *kept = value.failed ? NULL : arena_strdup(&request->arena, buffer_text(&value));
    buffer_free(&value);
    if (!kept) return error_nomem(err);
    reply_header(request, "Content-Type", media_type);
    reply_header(request, "Content-Disposition", kept);
    return ST_OK;
}

static unsigned failure_status(const Route *route, Status status) {
    if (route && route->failure) return route->failure;
    switch (status) {
    case ST_NOMEM:
    case ST_IO: return 500;
    case ST_NOT_FOUND: return 404;
    case ST_EXISTS: return 409;
    case ST_LIMIT: return 413;
    default: return 400;
    }
}

void reply_failure(Request *request, Status status, const Error *err) {
    Reply *reply = &request->reply;
    if ((reply->is_cut = reply->is_streaming)) return;
    unsigned code = reply->status ? reply->status : failure_status(request->route, status);
    reply_free(request);
    reply_init(request);
    reply->status = code;
    if (code == 401 || code == 403) return;
    if (code == 429 || code == 503) reply_header(request, "Retry-After", "1");
    Error ignored;
    if (request->route && request->route->has_json_errors)
        (void)reply_json(request, json_from_bytes(err->text), &ignored);
    else
        reply_text(request, PLAIN_TEXT, err->text);
}

static bool is_listed(const char *list, const char *item) {
    for (list += strspn(list, ", "); *list; list += strspn(list, ", ")) {
        size_t length = strcspn(list, ", ");
        if (length == strlen(item) && !strncmp(list, item, length)) return true;
        list += length;
    }
    return false;
}

static void add_header(struct MHD_Response *response, const char *name, const char *value) {
    if (value) microhttpd.MHD_add_response_header(response, name, value);
}

static void add_cors_headers(Request *request, struct MHD_Response *response) {
    const Settings *settings = request->server->settings;
    const char *origin = request_header(request, "Origin");
    if (is_listed(settings->cors_allowed_origins, "*"))
        origin = "*";
    else
        add_header(response, "Vary", "Origin");
    if (!origin || !is_listed(settings->cors_allowed_origins, origin)) return;
    add_header(response, "Access-Control-Allow-Origin", origin);
    add_header(response, "Access-Control-Expose-Headers", settings->cors_expose_headers);
    if (settings->cors_allowed_credentials)
        add_header(response, "Access-Control-Allow-Credentials", "true");
    if (strcmp(request->method, "OPTIONS")) return;
    char age[24];
    snprintf(age, sizeof age, "%" PRIu64, settings->cors_max_age);
    add_header(response, "Access-Control-Allow-Methods", settings->cors_allowed_methods);
    add_header(response, "Access-Control-Allow-Headers", settings->cors_allowed_headers);
    add_header(response, "Access-Control-Max-Age", age);
}

static struct MHD_Response *create_response(Request *request) {
    Reply *reply = &request->reply;
    if (reply->file >= 0) {
        struct MHD_Response *response =
            microhttpd.MHD_create_response_from_fd64(reply->size, reply->file);
        if (response) reply->file = -1;
        return response;
    }
    /* Chunks are read straight into the connection's memory, and need no buffer of their own. */
    if (reply->is_streaming || reply->is_chunked)
        return microhttpd.MHD_create_response_from_callback(
            reply->size, reply->size == MHD_SIZE_UNKNOWN ? 1 : SEND_BYTES, stream_read, request,
            NULL);
    return microhttpd.MHD_create_response_from_buffer(reply->body.size, reply->body.data,
                                                      MHD_RESPMEM_PERSISTENT);
}

enum MHD_Result reply_queue(Request *request) {
    const Reply *reply = &request->reply;
    struct MHD_Response *response = create_response(request);
    if (!response) return MHD_NO;
    for (size_t i = 0; i < reply->header_count; i++)
        add_header(response, reply->headers[i][0], reply->headers[i][1]);
    add_header(response, "X-Content-Type-Options", "nosniff");
    add_cors_headers(request, response);
    unsigned status = reply->status ? reply->status : 200;
    request->server->counters.responses[status / 100]++;
    enum MHD_Result result = microhttpd.MHD_queue_response(request->connection, status, response);
    microhttpd.MHD_destroy_response(response);
    return result;
}

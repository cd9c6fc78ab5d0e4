/* A request on its API thread: headers, then the body, then the reply. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/internal.h"

enum { MOST_JSON_BYTES = 4 << 20 };
/* Most clients read no reply until they have sent their body, so a refused one is still read, up to
 * this size. */
enum { MOST_DISCARDED_BYTES = 64 << 20 };

const char *request_header(const Request *request, const char *name) {
    return microhttpd.MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *request_parameter(const Request *request, const char *name) {
    return json_string_value(json_object_get(request->parameters, name));
}

Status request_number(const Request *request, const char *name, uint64_t *out, Error *err) {
    const char *text = request_parameter(request, name);
    if (!text) return ST_OK;
    TRY_IN(parse_whole_number(text, out, err), err, "%s", name);
    return ST_OK;
}

static bool header_starts(const Request *request, const char *name, const char *start) {
    const char *value = request_header(request, name);
    return value && !strncmp(value, start, strlen(start));
}

/* It does not name itself, but no other client gives a GET a content type. */
bool request_is_from_beacon_py(const Request *request) {
    return header_starts(request, "User-Agent", "python-requests") &&
           header_starts(request, "Content-Type", "application/json") &&
           header_starts(request, "Accept", "application/json");
}

static Request *request_create(Server *server, struct MHD_Connection *connection) {
    Request *request = malloc(sizeof *request);
    if (!request) return NULL;
    const union MHD_ConnectionInfo *info =
        microhttpd.MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    *request = (Request){.server = server,
                         .connection = connection,
                         .socket = info->connect_fd,
                         .spool = -1,
                         .body_limit = MOST_JSON_BYTES,
                         .arrived = clock_steady(),
                         .references = 1,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .drained = PTHREAD_COND_INITIALIZER};
    reply_init(request);
    server->open_requests++;
    return request;
}

void request_release(Request *request) {
    if (--request->references) return;
    if (request->spool >= 0) {
        close(request->spool);
        unlink(request->spool_path);
    }
    reply_free(request);
    json_decref(request->parameters);
    json_decref(request->json);
    json_decref(request->shown);
    buffer_free(&request->body);
    arena_free(&request->arena);
    pthread_cond_destroy(&request->drained);
    pthread_mutex_destroy(&request->lock);
    free(request);
}

void request_complete(void *server, struct MHD_Connection *connection, void **state,
                      enum MHD_RequestTerminationCode code) {
    (void)connection;
    (void)code;
    Request *request = *state;
    if (!request) return;
    *state = NULL;
    pthread_mutex_lock(&request->server->lock);
    request->socket = -1;
    if (request->link) request_cancel(request, CLIENT_LEFT);
    pthread_mutex_unlock(&request->server->lock);
    request_release(request);
    ((Server *)server)->open_requests--;
}

/* A value that is not text is kept as null, which its route refuses. */
static enum MHD_Result keep_parameter(void *parameters, enum MHD_ValueKind kind, const char *key,
                                      size_t key_size, const char *value, size_t size) {
    (void)kind;
    (void)key_size;
    json_t *text = value && strlen(value) != size ? NULL : json_string(value ? value : "");
    json_object_set_new(parameters, key, text ? text : json_null());
    return MHD_YES;
}

static void refuse_size(Request *request) {
    Error err;
    error_format(&err, "the body is larger than %" PRIu64 " bytes", request->body_limit);
    reply_failure(request, refuse(request, 413, ST_LIMIT), &err);
}

Status request_open_spool(Request *request, Error *err) {
    return file_create_temporary(lake_temporary(request->server->lake), &request->arena,
                                 &request->spool_path, &request->spool, err);
}

static Status admit(Request *request, Error *err) {
    TRY(request->route->admit(request, err));
    return request->route->body == BODY_FILE ? request_open_spool(request, err) : ST_OK;
}

static uint64_t declared_size(const Request *request, uint64_t otherwise) {
    const char *length = request_header(request, "Content-Length");
    return length ? strtoull(length, NULL, 10) : otherwise;
}

static bool needs_admitting(const Request *request) {
    const Route *route = request->route;
    return route && route->admit &&
           (route->body == BODY_FILE || declared_size(request, UINT64_MAX) > MOST_JSON_BYTES);
}

/* Before the body: the last moment at which a reply can spare the client from sending it. */
static enum MHD_Result begin_body(Request *request) {
    uint64_t size = declared_size(request, 0);
    request->stage = STAGE_RECEIVING;
    if (!request->reply.status && size > request->body_limit) refuse_size(request);
    bool spares = size > MOST_DISCARDED_BYTES || request_header(request, "Expect");
    return request->reply.status && spares ? reply_queue(request) : MHD_YES;
}

static enum MHD_Result begin(Request *request, const char *url, const char *method,
                             const char *version) {
    request->takes_chunks = strcmp(version, MHD_HTTP_VERSION_1_0);
    request->parameters = json_object();
    request->method = arena_strdup(&request->arena, method);
    if (!request->parameters || !request->method) return MHD_NO;
    microhttpd.MHD_get_connection_values_n(request->connection, MHD_GET_ARGUMENT_KIND,
                                           keep_parameter, request->parameters);
    if (!strcmp(method, "OPTIONS"))
        request->reply.status = 200; /* a browser's question, which the CORS headers answer */
    else
        request_route(request, url);
    if (needs_admitting(request) && request_dispatch(request, admit)) return MHD_YES;
    return begin_body(request);
}

static enum MHD_Result receive(Request *request, const char *bytes, size_t size) {
    request->body_size += size;
    if (!request->reply.status && request->body_size > request->body_limit) refuse_size(request);
    if (request->reply.status) {
        request->discarded += size;
        return request->discarded > MOST_DISCARDED_BYTES ? MHD_NO : MHD_YES;
    }
    Error err;
    if (request->route->body == BODY_JSON || request->route->body == BODY_TEXT)
        buffer_append(&request->body, bytes, size);
    if (request->route->body == BODY_FILE && file_write_all(request->spool, bytes, size, &err))
        reply_failure(request, ST_IO, &err);
    return MHD_YES;
}

static enum MHD_Result end_body(Request *request) {
    request->stage = STAGE_REPLYING;
    if (request->reply.status) return reply_queue(request);
    const Route *route = request->route;
    /* Checking a password may take a while. */
    if (route->is_instant && !request_header(request, "Authorization"))
        request_handle(request, route->handle);
    else if (request_dispatch(request, route->handle))
        return MHD_YES;
    return reply_queue(request);
}

/* Called once for the headers, for each piece of the body and for its end. A call that suspends the
 * connection is repeated when it resumes. */
enum MHD_Result request_advance(void *server, struct MHD_Connection *connection, const char *url,
                                const char *method, const char *version, const char *bytes,
                                size_t *size, void **state) {
    Request *request = *state;
    if (!request) {
        *state = request = request_create(server, connection);
        return request ? begin(request, url, method, version) : MHD_NO;
    }
    if (request->stage == STAGE_ADMITTING) return begin_body(request);
    if (request->stage == STAGE_REPLYING) return reply_queue(request);
    size_t taken = *size;
    *size = 0;
    return taken ? receive(request, bytes, taken) : end_body(request);
}

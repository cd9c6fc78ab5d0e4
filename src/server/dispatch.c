/* A request on a thread that may block: login, its body and parameters, its handler. */
#include <netdb.h>
#include <sodium.h>
#include <strings.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "server/turns.h"

enum { MOST_JSON_DEPTH = 256 };

static void find_client(const Request *request, char out[NI_MAXHOST]) {
    struct sockaddr_storage address;
    socklen_t length = sizeof address;
    *out = '\0';
    if (getpeername(request->socket, (struct sockaddr *)&address, &length) == 0)
        getnameinfo((struct sockaddr *)&address, length, out, NI_MAXHOST, NULL, 0, NI_NUMERICHOST);
}

void request_guess_user(Request *request, const char *name) {
    char client[NI_MAXHOST];
    if (!name) find_client(request, client);
    request->user = hash_bytes(name ? name : client, strlen(name ? name : client));
}

Status request_log_in_as(Request *request, const char *name, const char *password, Error *err) {
    char client[NI_MAXHOST];
    find_client(request, client);
    return lake_login_from(request->server->lake, client, name, password, &request->caller, err);
}

const char *request_basic_name(Request *request, const char *header) {
    static const char scheme[] = "Basic ";
    if (!header || strncasecmp(header, scheme, strlen(scheme))) return NULL;
    const char *code = header + strlen(scheme);
    size_t size = strlen(code);
    char *name = arena_zero(&request->arena, size + 1, 1);
    if (!name || sodium_base642bin((uint8_t *)name, size, code, size, " ", &size, NULL,
                                   sodium_base64_VARIANT_ORIGINAL))
        return NULL;
    char *colon = strchr(name, ':');
    if (!colon || strlen(name) != size) return NULL;
    *colon = '\0';
    return name;
}

Status request_log_in_basic(Request *request, const char *header, Error *err) {
    const char *name = request_basic_name(request, header);
    return name ? request_log_in_as(request, name, name + strlen(name) + 1, err) : ST_DENIED;
}

static Status log_in(Request *request, Error *err) {
    const char *header = request_header(request, "Authorization");
    Status st = ST_OK;
    if (header)
        st = request_log_in_basic(request, header, err);
    else if (request->needs_admin)
        st = ST_DENIED;
    else if (request->route->audience != FOR_ANYONE)
        st = lake_login(request->server->lake, NULL, NULL, &request->caller, err);
    if (st) return refuse(request, st == ST_DENIED ? 401 : st == ST_LIMIT ? 429 : 500, st);
    if (request->needs_admin && request->caller.kind != CALLER_ADMIN)
        return refuse(request, 403, ST_DENIED);
    return ST_OK;
}

static Status check_parameters(Request *request, Error *err) {
    const char *names = request->route->parameters;
    for (RouteParameter next; route_next_parameter(&names, &next);) {
        json_t *value = json_object_getn(request->parameters, next.name, next.length);
        if (value ? !json_is_string(value) : next.is_required)
            return refuse(request, 400,
                          error_set(err, ST_INVALID, "the parameter %.*s %s", (int)next.length,
                                    next.name,
                                    value ? "holds a NUL or is not UTF-8" : "is missing"));
    }
    return ST_OK;
}

static bool is_deeper_than(json_t *node, int depth) {
    const char *key;
    json_t *child;
    size_t index;
    if (depth < 0) return true;
    json_object_foreach(node, key, child) if (is_deeper_than(child, depth - 1)) return true;
    json_array_foreach(node, index, child) if (is_deeper_than(child, depth - 1)) return true;
    return false;
}

static bool is_json_type(const char *type) {
    size_t length = type ? strcspn(type, "; ") : 0;
    return length >= strlen("application/json") && !strncasecmp(type, "application/", 12) &&
           strchr("/+", type[length - 5]) && !strncasecmp(type + length - 4, "json", 4);
}

static Status parse_body(Request *request, Error *err) {
    if (!is_json_type(request_header(request, "Content-Type")))
        return refuse(request, 415,
                      error_set(err, ST_INVALID, "the Content-Type must be application/json"));
    TRY(buffer_status(&request->body, err));
    const char *text = buffer_text(&request->body);
    size_t mark = strncmp(text, "\xEF\xBB\xBF", 3) ? 0 : 3; /* as Windows editors save a file */
    json_error_t error;
    json_t *json = json_loadb(text + mark, request->body.size - mark,
                              JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &error);
    buffer_free(&request->body);
    if (json ? is_deeper_than(json, MOST_JSON_DEPTH)
             : json_error_code(&error) == json_error_stack_overflow) {
        json_decref(json);
        return refuse(
            request, 400,
            error_set(err, ST_LIMIT, "the body is nested more than %d deep", MOST_JSON_DEPTH));
    }
    if (!json)
        return refuse(request, 400,
                      error_set(err, ST_INVALID,
                                "the body is not valid JSON: line %d, column %d: %s", error.line,
                                error.column, error.text));
    request->json = json;
    if (json_is_object(json)) return ST_OK;
    return refuse(request, 422, error_set(err, ST_INVALID, "the body must be a JSON object"));
}

Status request_open_query(Request *request, Error *err) {
    Query *query;
    TRY(query_create(request->server->lake, &request->caller, &query, err));
    json_t *shown = request->route->is_query ? history_redact(request->json) : NULL;
    pthread_mutex_lock(&request->lock);
    request->query = query;
    request->shown = shown;
    request->began = clock_steady();
    if (request->cancel_reason) query_cancel(query);
    pthread_mutex_unlock(&request->lock);
    return access_check_cancelled(query_access(query), err);
}

Status request_end_query(Request *request, Status outcome, Error *err) {
    pthread_mutex_lock(&request->lock);
    Query *query = request->query;
    const char *reason = request->cancel_reason;
    request->query = NULL;
    pthread_mutex_unlock(&request->lock);
    query_close(query);
    if (outcome && reason) error_format(err, "the query was cancelled: %s", reason);
    return outcome;
}

static Status run_step(Request *request, Handler *step, Error *err) {
    const Route *route = request->route;
    TRY(log_in(request, err));
    TRY(check_parameters(request, err));
    if (route->body == BODY_JSON) TRY(parse_body(request, err));
    if (route->audience != FOR_ANYONE) TRY(request_open_query(request, err));
    return step(request, err);
}

void request_handle(Request *request, Handler *step) {
    Error err = {""};
    Status st = request_end_query(request, run_step(request, step, &err), &err);
    if (st) {
        log_write(LOG_DEBUG, "%s %s: %s", request->method, request->route->path, err.text);
        reply_failure(request, st, &err);
    }
}

bool request_enlist(Request *request) {
    Server *server = request->server;
    bool is_query = request->route->is_query;
    if (is_query) uuid_make(request->id);
    if (server->is_stopping ||
        !(is_query ? turns_ask(request) : pool_submit(server->chores, &request->job)))
        return false;
    request->link = &server->handled;
    if ((request->next = server->handled)) request->next->link = &request->next;
    server->handled = request;
    return true;
}

void request_delist(Request *request) {
    if ((*request->link = request->next)) request->next->link = request->link;
    request->link = NULL;
    turns_release(request);
}

static void run_job(Job *job) {
    Request *request = (Request *)job;
    Server *server = request->server;
    server_yield_priority();
    request_handle(request, request->step);

    /* One step under the server's lock, so that a stopping server finds no connection suspended. */
    pthread_mutex_lock(&server->lock);
    request_delist(request);
    pthread_mutex_lock(&request->lock);
    request->reply.has_ended = request->stage == STAGE_REPLYING;
    request_wake(request);
    pthread_mutex_unlock(&request->lock);
    pthread_mutex_unlock(&server->lock);
    request_release(request);
}

bool request_dispatch(Request *request, Handler *step) {
    Server *server = request->server;
    request->job.run = run_job;
    request->step = step;
    if (request->route->is_query)
        request_guess_user(request,
                           request_basic_name(request, request_header(request, "Authorization")));
    pthread_mutex_lock(&server->lock);
    pthread_mutex_lock(&request->lock);
    bool is_taken = request_enlist(request);
    if (is_taken) {
        request->references++;
        request_suspend(request);
    }
    pthread_mutex_unlock(&request->lock);
    pthread_mutex_unlock(&server->lock);
    if (!is_taken)
        reply_failure(request, refuse(request, 503, ST_CANCELLED), &(Error){SERVER_STOPPING});
    return is_taken;
}

void request_suspend(Request *request) {
    request->is_suspended = true;
    microhttpd.MHD_suspend_connection(request->connection);
}

void request_wake(Request *request) {
    if (request->is_suspended) microhttpd.MHD_resume_connection(request->connection);
    request->is_suspended = false;
}

void request_cancel(Request *request, const char *reason) {
    pthread_mutex_lock(&request->lock);
    if (!request->cancel_reason) request->cancel_reason = reason;
    if (request->query) query_cancel(request->query);
    pthread_cond_signal(&request->drained);
    pthread_mutex_unlock(&request->lock);
    turns_skip(request);
}

/* AnyLog's requests, which all come to / and say in their headers what they want. */
#include <stdio.h>
#include <strings.h>

#include "ingest/ingest.h"
#include "server/handlers.h"
#include "server/internal.h"

enum { MOST_ROWS_BYTES = 512 << 20 };
/* AnyLog's code for a command that failed. */
enum { COMMAND_FAILED = 156 };

/* A header, or the URL's parameter of that name; "" if there is neither. */
static const char *field(const Request *request, const char *name) {
    const char *value = request_header(request, name);
    if (!value) value = request_parameter(request, name);
    return value ? value : "";
}

bool request_has_command(const Request *request) {
    return *field(request, "command");
}

bool request_has_message(const Request *request) {
    return !strcasecmp(field(request, "command"), "data");
}

/* Whatever may pass is a 429 or a 503, so that a sender tries again. */
static Status with_status(Request *request, Status outcome) {
    if (!outcome) return ST_OK;
    bool may_pass = outcome == ST_IO || outcome == ST_NOMEM;
    unsigned denied = request_header(request, "Authorization") ? 403 : 401;
    return refuse(request,
                  outcome == ST_DENIED  ? denied
                  : outcome == ST_LIMIT ? 429
                  : may_pass            ? 503
                                        : 400,
                  outcome);
}

static Status require_login(Request *request) {
    return *request->caller.name ? ST_OK : refuse(request, 401, ST_DENIED);
}

Status admit_rows(Request *request, Error *err) {
    TRY(require_login(request));
    request->body_limit = MOST_ROWS_BYTES;
    return with_status(request, ingest_admit(request->server->ingest, &request->caller, err));
}

static Status take_body(Request *request, Span *out, Error *err) {
    TRY(require_login(request));
    *out = (Span){buffer_text(&request->body), request->body.size};
    TRY(with_status(request, buffer_status(&request->body, err)));
    if (*field(request, "Content-Encoding") &&
        strcasecmp(field(request, "Content-Encoding"), "identity") != 0)
        return refuse(request, 415, error_set(err, ST_INVALID, "the body may not be compressed"));
    return span_trim(*out).size ? ST_OK : error_set(err, ST_INVALID, "the body is empty");
}

Status handle_rows(Request *request, Error *err) {
    Span text;
    TRY(take_body(request, &text, err));
    if (*field(request, "type") && strcasecmp(field(request, "type"), "json") != 0)
        return error_set(err, ST_INVALID, "type: expected json");
    const char *policy = field(request, "instructions");
    RowsLabel label = {field(request, "dbms"), field(request, "table"), field(request, "source"),
                       policy[strspn(policy, "0")] ? policy : "", ""};
    bool is_streaming = !strcasecmp(field(request, "mode"), "streaming");
    TRY(with_status(request, ingest_put(request->server->ingest, &request->caller, &label,
                                        is_streaming, text, err)));
    char reply[128];
    snprintf(reply, sizeof reply, "{\"AnyLog.status\":\"Success\", \"AnyLog.hash\": \"%s\" }",
             *label.hash ? label.hash : "0");
    reply_text(request, "text/json", reply);
    return ST_OK;
}

Status handle_message(Request *request, Error *err) {
    Span text;
    TRY(take_body(request, &text, err));
    TRY(with_status(request, ingest_admit(request->server->ingest, &request->caller, err)));
    return with_status(request, ingest_post(request->server->ingest, &request->caller,
                                            field(request, "topic"), text, err));
}

/* A policy comes as the body <name = {...}>, for the command's !name. It takes that place at once,
 * since two requests at a time would overwrite a variable. NULL when out of memory. */
static const char *with_policy(Request *request, const char *text) {
    const char *variable = strchr(text, '!'), *policy = strchr(buffer_text(&request->body), '{');
    return variable && policy
               ? arena_printf(&request->arena, "%.*s%s", (int)(variable - text), text, policy)
               : text;
}

static Status run_command(Request *request, bool is_post, Error *err) {
    const char *text = field(request, "command"), *destination = field(request, "destination");
    if (span_starts_with((Span){text, strlen(text)}, "blockchain ")) {
        destination = ""; /* AnyLog's ledger, whose part this server plays */
        if (!(text = with_policy(request, text))) return error_nomem(err);
    } else if (!*text) {
        request->json = json_loads(buffer_text(&request->body), 0, NULL);
        text = json_text(request->json, "command");
        destination = json_text(request->json, "destination");
    }
    if (!*text)
        return error_set(err, ST_INVALID,
                         "expected the header command, or a JSON body with that key");
    if (strchr(destination, ':') && !strstr(request->server->url, destination))
        return error_set(err, ST_UNSUPPORTED, "destination: other nodes are not supported");
    Buffer out = {0};
    Status st = ingest_command(request->server->ingest, request->query, text, is_post, &out, err);
    if (!st) st = buffer_status(&out, err);
    if (!st && out.size)
        reply_text(request, strchr("[{", *out.data) ? "text/json" : PLAIN_TEXT, buffer_text(&out));
    buffer_free(&out);
    return st;
}

Status handle_command(Request *request, Error *err) {
    bool is_post = !strcmp(request->method, "POST");
    Status st = run_command(request, is_post, err);
    if (!st) return ST_OK;
    (void)with_status(request, st == ST_LIMIT ? ST_INVALID : st);
    return reply_json(request,
                      json_pack("{ss ss si so}", "method", is_post ? "post" : "get", "node",
                                request->server->settings->host, "err_code", COMMAND_FAILED,
                                "err_text", json_from_bytes(err->text)),
                      err);
}

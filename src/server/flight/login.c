/* Who is calling: a password on each call, or the token that a handshake gave for one. */
#include <strings.h>

#include "server/flight/service.h"

#define BEARER "Bearer "

static Status refuse_login(Rpc *rpc, Status status, const char *advice, Error *err) {
    if (status != ST_DENIED) return status;
    rpc->code = GRPC_UNAUTHENTICATED;
    return error_set(err, ST_DENIED, "%s", advice);
}

static bool has_token(const Rpc *rpc) {
    return rpc->authorization && !strncasecmp(rpc->authorization, BEARER, strlen(BEARER));
}

/* The caller releases it. NULL if it is unknown. */
static json_t *find_token(const Rpc *rpc) {
    Handle handle = {.kind = HANDLE_TOKEN};
    if (!uuid_parse(rpc->authorization + strlen(BEARER), handle.id)) return NULL;
    return handles_get(rpc->request.server->handles, &handle, false);
}

void flight_guess_user(Rpc *rpc) {
    Request *request = &rpc->request;
    json_t *token = has_token(rpc) ? find_token(rpc) : NULL;
    request_guess_user(request, token ? json_text(token, "name")
                                      : request_basic_name(request, rpc->authorization));
    json_decref(token);
}

static Status log_in_by_token(Rpc *rpc) {
    Request *request = &rpc->request;
    json_t *token = find_token(rpc);
    Caller *caller = &request->caller;
    caller->kind = json_is_true(json_member(token, "admin")) ? CALLER_ADMIN : CALLER_READER;
    snprintf(caller->name, sizeof caller->name, "%s", json_text(token, "name"));
    bool is_valid = token && json_integer_value(json_member(token, "stamp")) ==
                                 (json_int_t)lake_login_stamp(request->server->lake, caller);
    json_decref(token);
    return is_valid ? ST_OK : ST_DENIED;
}

Status flight_log_in(Rpc *rpc, Error *err) {
    Request *request = &rpc->request;
    if (has_token(rpc))
        return refuse_login(rpc, log_in_by_token(rpc), "the token is unknown or has expired", err);
    if (rpc->authorization)
        return refuse_login(rpc, request_log_in_basic(request, rpc->authorization, err),
                            "wrong user name or password", err);
    Status st = request->server->settings->flight_sql_allow_anonymous
                    ? lake_login(request->server->lake, NULL, NULL, &request->caller, err)
                    : ST_DENIED;
    return refuse_login(rpc, st, "this server needs a login", err);
}

static Status log_in_by_payload(Rpc *rpc, Bytes payload, Error *err) {
    Request *request = &rpc->request;
    const char *name, *password;
    TRY(proto_text(payload, BASIC_AUTH_USERNAME, &request->arena, &name, err));
    TRY(proto_text(payload, BASIC_AUTH_PASSWORD, &request->arena, &password, err));
    return refuse_login(rpc, request_log_in_as(request, name, password, err),
                        "wrong user name or password", err);
}

static Status issue_token(Request *request, Handle *handle, Error *err) {
    const Caller *caller = &request->caller;
    json_t *token =
        json_pack("{ss sb sI}", "name", caller->name, "admin", caller->kind == CALLER_ADMIN,
                  "stamp", (json_int_t)lake_login_stamp(request->server->lake, caller));
    return handles_put(request->server->handles, handle, token, 0, err);
}

Status flight_handshake(Rpc *rpc, Error *err) {
    Request *request = &rpc->request;
    Bytes payload = proto_bytes(rpc->message, HANDSHAKE_PAYLOAD);
    TRY(payload.size && !rpc->authorization ? log_in_by_payload(rpc, payload, err)
                                            : flight_log_in(rpc, err));
    /* A token buys no new one, or it would never expire. */
    if (has_token(rpc)) {
        rpc->token = rpc->authorization;
    } else {
        Handle handle = {HANDLE_TOKEN, .owner = request->caller.name};
        TRY(issue_token(request, &handle, err));
        if (!(rpc->token = arena_printf(&request->arena, BEARER "%s", handle.id)))
            return error_nomem(err);
    }
    Buffer reply = {0};
    proto_add_text(&reply, HANDSHAKE_PAYLOAD, rpc->token + strlen(BEARER));
    return rpc_reply(rpc, &reply, err);
}

/* The methods and actions of Flight, and cancellation. */
#include "server/flight/service.h"

#include "query/output/text.h"

enum { CANCELLED = 1, CANCELLING, NOT_CANCELLABLE };
enum { ENTRY_KEY = 1, ENTRY_VALUE };

Status flight_open_query(Rpc *rpc, const char *sql, Error *err) {
    Request *request = &rpc->request;
    request->json = sql ? json_pack("{so}", "sql", json_from_bytes(sql)) : json_object();
    Status st = request->json ? request_open_query(request, err) : error_nomem(err);
    json_decref(request->json);
    request->json = NULL;
    return st;
}

Handle flight_handle(const Rpc *rpc, HandleKind kind, Bytes id) {
    Handle handle = {kind, .owner = rpc->request.caller.name};
    if (id.size == UUID_SIZE - 1) memcpy(handle.id, id.data, id.size);
    return handle;
}

/* A query that runs has the id of its ticket. */
static bool cancel_running(Server *server, const Handle *ticket) {
    pthread_mutex_lock(&server->lock);
    Request *other = *ticket->id ? server->handled : NULL;
    while (other && strcmp(other->id, ticket->id) != 0) other = other->next;
    bool is_own = other && other->began && !strcmp(other->caller.name, ticket->owner);
    if (is_own) request_cancel(other, "the client stopped it");
    pthread_mutex_unlock(&server->lock);
    return is_own;
}

static Status cancel_info(Rpc *rpc, Bytes request, Buffer *result, Error *err) {
    Server *server = rpc->request.server;
    Bytes endpoint = proto_bytes(proto_bytes(request, FLIGHT_FIRST), INFO_ENDPOINT);
    FlightCommand command;
    TRY(flight_unpack(proto_bytes(proto_bytes(endpoint, ENDPOINT_TICKET), FLIGHT_FIRST), &command,
                      err));
    Handle ticket = flight_handle(rpc, HANDLE_TICKET, proto_bytes(command.body, FLIGHT_FIRST));
    json_t *waiting = handles_get(server->handles, &ticket, true);
    proto_add_number(result, FLIGHT_FIRST,
                     json_member(waiting, "sql")       ? CANCELLED
                     : cancel_running(server, &ticket) ? CANCELLING
                                                       : NOT_CANCELLABLE);
    json_decref(waiting);
    return ST_OK;
}

/* There is one catalog and one schema to be in, so a session holds nothing. Drivers still set and
 * ask for them. */
static const char *const session_options[][2] = {{"catalog", "beacon"}, {"schema", "public"}};

/* Appends an entry of the map that is a message's first field. Frees the value. */
static void add_entry(Buffer *out, Bytes key, Buffer *value) {
    Buffer entry = {0};
    proto_add_bytes(&entry, ENTRY_KEY, key.data, key.size);
    proto_add_message(&entry, ENTRY_VALUE, value);
    proto_add_message(out, FLIGHT_FIRST, &entry);
}

static Status get_options(Rpc *rpc, Bytes request, Buffer *result, Error *err) {
    (void)rpc, (void)request;
    for (size_t i = 0; i < COUNT_OF(session_options); i++) {
        Buffer value = {0};
        proto_add_text(&value, FLIGHT_FIRST, session_options[i][1]);
        add_entry(result, bytes_of(session_options[i][0]), &value);
    }
    return buffer_status(result, err);
}

/* The reply lists those that it refuses. An empty value asks for the default. */
static Status set_options(Rpc *rpc, Bytes request, Buffer *result, Error *err) {
    enum { INVALID_NAME = 1, INVALID_VALUE };
    (void)rpc;
    Cursor c = cursor_over(request.data, request.size);
    for (ProtoField entry; proto_next(&c, &entry);) {
        Bytes name = proto_bytes(entry.bytes, ENTRY_KEY),
              value = proto_bytes(entry.bytes, ENTRY_VALUE);
        size_t i = 0;
        while (i < COUNT_OF(session_options) && !bytes_spell(name, session_options[i][0])) i++;
        bool is_known = i < COUNT_OF(session_options);
        if (is_known &&
            (!value.size || bytes_spell(proto_bytes(value, FLIGHT_FIRST), session_options[i][1])))
            continue;
        Buffer refusal = {0};
        proto_add_number(&refusal, FLIGHT_FIRST, is_known ? INVALID_VALUE : INVALID_NAME);
        add_entry(result, name, &refusal);
    }
    return buffer_status(result, err);
}

static Status close_session(Rpc *rpc, Bytes request, Buffer *result, Error *err) {
    enum { CLOSED = 1 };
    (void)rpc, (void)request;
    proto_add_number(result, FLIGHT_FIRST, CLOSED);
    return buffer_status(result, err);
}

static const struct {
    const char *type, *meaning;
    Action *run;
    bool is_packed;     /* its request is an Any */
    const char *result; /* the type of its reply in an Any, or NULL */
} actions[] = {
    {"CreatePreparedStatement", "Prepares a statement", flight_prepare, true,
     "ActionCreatePreparedStatementResult"},
    {"ClosePreparedStatement", "Forgets a prepared statement", flight_close_prepared, true, NULL},
    {"CancelFlightInfo", "Cancels a query", cancel_info, false, NULL},
    {"CancelQuery", "Cancels a query", cancel_info, true, "ActionCancelQueryResult"},
    {"GetSessionOptions", "Gives the catalog and the schema", get_options, false, NULL},
    {"SetSessionOptions", "Checks a catalog or a schema", set_options, false, NULL},
    {"CloseSession", "Ends a session", close_session, false, NULL},
};

static Status do_action(Rpc *rpc, Error *err) {
    Bytes type = proto_bytes(rpc->message, ACTION_TYPE);
    size_t i = 0;
    while (i < COUNT_OF(actions) && !bytes_spell(type, actions[i].type)) i++;
    if (i == COUNT_OF(actions))
        return error_set(err, ST_UNSUPPORTED, "the action '%.*s' is not supported", (int)type.size,
                         type.size ? (const char *)type.data : "");
    FlightCommand command = {.body = proto_bytes(rpc->message, ACTION_BODY)};
    if (actions[i].is_packed) TRY(flight_unpack(command.body, &command, err));
    Buffer result = {0}, reply = {0};
    Status st = actions[i].run(rpc, command.body, &result, err);
    if (st || actions[i].run == flight_close_prepared) { /* the one that has no reply */
        buffer_free(&result);
        return st;
    }
    if (actions[i].result)
        flight_pack(&reply, FLIGHT_FIRST, actions[i].result, &result);
    else
        proto_add_message(&reply, FLIGHT_FIRST, &result);
    return rpc_reply(rpc, &reply, err);
}

static Status list_actions(Rpc *rpc, Error *err) {
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        Buffer reply = {0};
        proto_add_text(&reply, ACTION_TYPE, actions[i].type);
        proto_add_text(&reply, ACTION_BODY, actions[i].meaning);
        TRY(rpc_reply(rpc, &reply, err));
    }
    return ST_OK;
}

static Status refuse_method(Rpc *rpc, Error *err) {
    return error_set(err, ST_UNSUPPORTED, "the method %s is not supported", rpc->path);
}

typedef struct {
    Route route;
    Method *run;
} FlightRoute;

static Status handle_call(Request *request, Error *err) {
    Rpc *rpc = (Rpc *)request;
    if (request->route->audience != FOR_ANYONE) TRY(flight_log_in(rpc, err));
    return ((const FlightRoute *)request->route)->run(rpc, err);
}

#define METHOD(name, method, who, runs_query) \
    {                                         \
        {.path = FLIGHT_SERVICE name,         \
         .handle = handle_call,               \
         .audience = (who),                   \
         .is_query = (runs_query)},           \
            (method)                          \
    }

const Route *flight_route(const Rpc *rpc) {
    static const FlightRoute methods[] = {
        METHOD("Handshake", flight_handshake, FOR_ANYONE, false),
        METHOD("GetFlightInfo", flight_get_info, FOR_READERS, true),
        METHOD("GetSchema", flight_get_schema, FOR_READERS, true),
        METHOD("DoGet", flight_do_get, FOR_READERS, true),
        METHOD("DoPut", flight_do_put, FOR_READERS, true),
        METHOD("DoAction", do_action, FOR_READERS, false),
        METHOD("ListActions", list_actions, FOR_READERS, false),
        METHOD("", refuse_method, FOR_ANYONE, false),
    };
    size_t i = 0;
    while (i + 1 < COUNT_OF(methods) && strcmp(methods[i].route.path, rpc->path) != 0) i++;
    return &methods[i].route;
}

/* What clients send: statements, the JSON query form, ingestion's commands and Flight's messages.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fuzz.h"
#include "ingest/ingest.h"
#include "query/json_form.h"
#include "server/server.h"
#include "wire/flight.h"
#include "wire/grpc_client.h"

/* In a Flight message, stands for the handle of a statement with two parameters. */
#define ANY_HANDLE "00000000-0000-0000-0000-000000000000"

static void run_statement(const char *name, Bytes input) {
    (void)name;
    fuzz_statement((const char *)input.data);
}

/* Whatever a body holds, its values must stay values: the SQL must never end early. */
static void check_one_statement(const char *sql) {
    Query *query = fuzz_query_open();
    Buffer translated = {0};
    Error err;
    Status st = query_translate(query, sql, &translated, &err);
    if (st && (!strcmp(err.text, "a request may hold only one statement") ||
               !strcmp(err.text, "Parser Error: a quote or comment is not closed")))
        fuzz_require(st, &err);
    buffer_free(&translated);
    fuzz_query_close(query);
}

static void run_json_form(const char *name, Bytes input) {
    (void)name;
    json_t *body = json_loadb((const char *)input.data, input.size, JSON_DECODE_ANY, NULL);
    if (!body) return;
    Buffer sql = {0};
    Error err;
    const Writer *writer = NULL;
    json_t *options = NULL;
    if (!json_form_statement(body, &fuzz_settings, &sql, &err) &&
        !json_form_output(body, &writer, &options, &err) && !json_object_get(body, "sql"))
        check_one_statement(buffer_text(&sql));
    buffer_free(&sql);
    json_decref(body);
}

static Status refuse_port(void *context, const char *host, unsigned port, Error *err) {
    (void)context, (void)host, (void)port;
    return error_set(err, ST_DENIED, "no port is opened here");
}

static Ingest *start_ingestion(void) {
    static const char rows[] = "{\"timestamp\": \"2024-05-01T10:00:00\", \"value\": 1.5}";
    Ingest *ingest;
    Error err;
    fuzz_require(
        ingest_start(fuzz_lake(), &(IngestHost){"127.0.0.1:1", refuse_port}, &ingest, &err), &err);
    fuzz_require(ingest_put(ingest, &(Caller){CALLER_ADMIN},
                            &(RowsLabel){"lab", "oven", "", "", ""}, true,
                            (Span){rows, strlen(rows)}, &err),
                 &err);
    return ingest;
}

static void run_command(const char *name, Bytes input) {
    (void)name;
    static Ingest *ingest;
    if (!ingest) ingest = start_ingestion();
    Query *query = fuzz_query_open();
    Buffer out = {0};
    (void)ingest_command(ingest, query, (const char *)input.data, true, &out, &(Error){""});
    buffer_free(&out);
    fuzz_query_close(query);
}

static void *patrol(void *server) {
    enum { PAUSE_MICROS = 100000 };
    for (;; usleep(PAUSE_MICROS)) (void)server_patrol(server, &(Error){""});
    return NULL;
}

static const GrpcTarget *start_server(void) {
    static GrpcTarget target = {.host = "127.0.0.1", .timeout_seconds = 60, .access = &fuzz_access};
    Server *server;
    Error err;
    fuzz_require(server_start(&fuzz_settings, NULL, &server, &err), &err);
    if (pthread_create(&(pthread_t){0}, NULL, patrol, server)) abort();
    target.port = strrchr(server_flight_url(server), ':') + 1;
    fuzz_own_port = (uint16_t)strtoul(target.port, NULL, 10);
    return &target;
}

static void prepare(GrpcClient *client, char *handle) {
    Buffer request = {0}, action = {0};
    Bytes reply;
    FlightCommand result;
    Error err;
    proto_add_text(&request, FLIGHT_FIRST, "SELECT ?, ?");
    proto_add_text(&action, ACTION_TYPE, "CreatePreparedStatement");
    flight_pack(&action, ACTION_BODY, "ActionCreatePreparedStatementRequest", &request);
    fuzz_require(grpc_call(client, FLIGHT_SERVICE "DoAction", NULL, &action, 1, &err), &err);
    fuzz_require(grpc_next(client, &reply, &err), &err);
    fuzz_require(flight_unpack(proto_bytes(reply, FLIGHT_FIRST), &result, &err), &err);
    memcpy(handle, proto_bytes(result.body, PREPARED_HANDLE).data, strlen(ANY_HANDLE));
    fuzz_require(grpc_next(client, &reply, &err), &err);
}

/* The method's name, then each message. */
static Status call(GrpcClient *client, const char *handle, Bytes input, Error *err) {
    enum { MOST_MESSAGES = 8 };
    Bytes part;
    if (!fuzz_next_part(&input, &part)) return ST_OK;
    char path[sizeof FLIGHT_SERVICE + 16];
    snprintf(path, sizeof path, FLIGHT_SERVICE "%.*s", (int)MIN(part.size, 16), part.data);
    Buffer messages[MOST_MESSAGES] = {0};
    size_t count = 0;
    while (count < MOST_MESSAGES && fuzz_next_part(&input, &part))
        buffer_append(&messages[count++], part.data, part.size);
    if (!count) return ST_OK;
    void *any = messages->size
                    ? memmem(messages->data, messages->size, ANY_HANDLE, strlen(ANY_HANDLE))
                    : NULL;
    if (any) memcpy(any, handle, strlen(ANY_HANDLE));
    TRY(grpc_call(client, path, NULL, messages, count, err));
    for (size_t i = 0; i < MOST_MESSAGES; i++) {
        TRY(grpc_next(client, &part, err));
        if (!part.data) return ST_OK;
    }
    return ST_LIMIT;
}

static void run_flight(const char *name, Bytes input) {
    (void)name;
    enum { CALLS_PER_HANDLE = 500 }; /* since an input may close it */
    static const GrpcTarget *target;
    static char handle[sizeof ANY_HANDLE];
    static size_t calls;
    if (!target) target = start_server();
    GrpcClient *client;
    Error err;
    fuzz_require(grpc_connect(target, &client, &err), &err);
    if (calls++ % CALLS_PER_HANDLE == 0) prepare(client, handle);
    (void)call(client, handle, input, &err);
    grpc_close(client);
}

const Target request_targets[] = {{"statements", run_statement},
                                  {"json_form", run_json_form},
                                  {"commands", run_command},
                                  {"flight", run_flight},
                                  {0}};

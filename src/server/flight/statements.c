/* Statements over Flight SQL. Each runs once: one that only reads is bound for its columns in
 * GetFlightInfo and runs in DoGet; any other runs in GetFlightInfo, and its ticket holds the
 * answer.
 *
 * A ticket is {sql} or {stream}, and a prepared statement {sql, rows}, with rows of literals. */
#include "server/flight/service.h"
#include "wire/ipc_format.h"

/* What a descriptor asks for. */
typedef struct {
    FlightCommand command;
    Buffer sql;    /* empty for metadata */
    Buffer stream; /* the answer, or only its columns */
    bool is_deferred;
} Asked;

static void asked_free(Asked *asked) {
    buffer_free(&asked->sql);
    buffer_free(&asked->stream);
}

static Status unpack_descriptor(Bytes descriptor, FlightCommand *out, Error *err) {
    return flight_unpack(proto_bytes(descriptor, DESCRIPTOR_COMMAND), out, err);
}

/* The caller releases *out. */
static Status find_prepared(Rpc *rpc, Bytes body, Handle *handle, json_t **out, Error *err) {
    *handle = flight_handle(rpc, HANDLE_PREPARED, proto_bytes(body, FLIGHT_FIRST));
    if ((*out = handles_get(rpc->request.server->handles, handle, false))) return ST_OK;
    return error_set(err, ST_NOT_FOUND, "the prepared statement is unknown or has expired");
}

static Status check_bound(const char *sql, const json_t *rows, Error *err) {
    if (json_array_size(rows) || !parameters_count(sql)) return ST_OK;
    return error_set(err, ST_INVALID, "the statement's parameters have no values");
}

static Status bind_prepared(Rpc *rpc, bool needs_values, Asked *asked, Error *err) {
    json_t *prepared;
    size_t next = 0;
    TRY(find_prepared(rpc, asked->command.body, &(Handle){0}, &prepared, err));
    const char *sql = json_text(prepared, "sql");
    const json_t *rows = json_member(prepared, "rows");
    Status st = needs_values ? check_bound(sql, rows, err) : ST_OK;
    if (!st) st = parameters_bind(sql, rows, &next, &asked->sql, err);
    if (!st && next < json_array_size(rows))
        st = error_set(err, ST_UNSUPPORTED, "only an update takes several rows of parameters");
    json_decref(prepared);
    return st;
}

static Status collect(Rpc *rpc, Result *result, Buffer *stream, Error *err) {
    return flight_write_result(rpc, result, stream, &(Output){0}, err);
}

static Status run(Rpc *rpc, const char *sql, Buffer *collected, Error *err) {
    Output output = {0};
    Result *result;
    Status st = query_start(rpc->request.query, sql, &result, err);
    if (!st) st = flight_write_result(rpc, result, collected, &output, err);
    request_count_query(&rpc->request, st, &output);
    return st;
}

static Status answer(Rpc *rpc, bool may_run, Asked *asked, Error *err) {
    Request *request = &rpc->request;
    const char *sql;
    TRY(unpack_descriptor(rpc->message, &asked->command, err));
    if (bytes_spell(asked->command.name, "CommandStatementQuery")) {
        TRY(proto_text(asked->command.body, FLIGHT_FIRST, &request->arena, &sql, err));
        buffer_puts(&asked->sql, sql);
    } else if (bytes_spell(asked->command.name, "CommandPreparedStatementQuery")) {
        TRY(bind_prepared(rpc, may_run, asked, err));
    } else {
        TRY(flight_open_query(rpc, NULL, err));
        return flight_metadata(rpc, asked->command, &asked->stream, err);
    }
    sql = buffer_text(&asked->sql);
    TRY(buffer_status(&asked->sql, err));
    TRY(flight_open_query(rpc, sql, err));
    asked->is_deferred = query_only_reads(sql);
    if (!asked->is_deferred && may_run) return run(rpc, sql, &asked->stream, err);
    Result *columns = NULL;
    if (asked->is_deferred) TRY(query_describe(request->query, sql, &columns, err));
    return collect(rpc, columns, &asked->stream, err);
}

static void add_schema(Buffer *out, uint32_t field, const Buffer *stream) {
    Cursor c = cursor_over(stream->data, stream->size);
    Bytes header, body;
    if (flight_split_ipc(&c, &header, &body))
        proto_add_bytes(out, field, stream->data, IPC_PREFIX_SIZE + header.size);
}

static Status reply_info(Rpc *rpc, const Asked *asked, Error *err) {
    const Buffer *kept = asked->is_deferred ? &asked->sql : &asked->stream;
    Handle handle = flight_handle(rpc, HANDLE_TICKET, (Bytes){0});
    json_t *content = json_pack("{so}", asked->is_deferred ? "sql" : "stream",
                                json_stringn_nocheck((const char *)kept->data, kept->size));
    TRY(handles_put(rpc->request.server->handles, &handle, content, kept->size, err));
    Buffer command = {0}, ticket = {0}, endpoint = {0}, info = {0};
    proto_add_text(&command, FLIGHT_FIRST, handle.id);
    flight_pack(&ticket, FLIGHT_FIRST, "TicketStatementQuery", &command);
    proto_add_message(&endpoint, ENDPOINT_TICKET, &ticket);
    add_schema(&info, INFO_SCHEMA, &asked->stream);
    proto_add_bytes(&info, INFO_DESCRIPTOR, rpc->message.data, rpc->message.size);
    proto_add_message(&info, INFO_ENDPOINT, &endpoint);
    proto_add_number(&info, INFO_RECORDS, UINT64_MAX); /* -1: unknown */
    proto_add_number(&info, INFO_BYTES, UINT64_MAX);
    return rpc_reply(rpc, &info, err);
}

Status flight_get_info(Rpc *rpc, Error *err) {
    Asked asked = {0};
    Status st = answer(rpc, true, &asked, err);
    if (!st) st = reply_info(rpc, &asked, err);
    asked_free(&asked);
    return st;
}

Status flight_get_schema(Rpc *rpc, Error *err) {
    Asked asked = {0};
    Buffer reply = {0};
    Status st = answer(rpc, false, &asked, err);
    if (!st) add_schema(&reply, FLIGHT_FIRST, &asked.stream);
    asked_free(&asked);
    return st ? st : rpc_reply(rpc, &reply, err);
}

static Status redeem(Rpc *rpc, const json_t *ticket, Error *err) {
    const json_t *stored = json_member(ticket, "stream");
    if (!stored) {
        TRY(flight_open_query(rpc, json_text(ticket, "sql"), err));
        return run(rpc, json_text(ticket, "sql"), NULL, err);
    }
    Buffer stream = {0};
    buffer_append(&stream, json_string_value(stored), json_string_length(stored));
    Status st = flight_send_stream(rpc, &stream, err);
    buffer_free(&stream);
    return st;
}

Status flight_do_get(Rpc *rpc, Error *err) {
    Server *server = rpc->request.server;
    FlightCommand command;
    TRY(flight_unpack(proto_bytes(rpc->message, FLIGHT_FIRST), &command, err));
    Handle handle = flight_handle(rpc, HANDLE_TICKET, proto_bytes(command.body, FLIGHT_FIRST));
    json_t *ticket = handles_get(server->handles, &handle, true);
    if (!ticket) return error_set(err, ST_NOT_FOUND, "the ticket is unknown, used or expired");
    pthread_mutex_lock(&server->lock);
    memcpy(rpc->request.id, handle.id, UUID_SIZE);
    pthread_mutex_unlock(&server->lock);
    Status st = redeem(rpc, ticket, err);
    json_decref(ticket);
    return st;
}

/* Runs a statement to its end. One that changes rows answers with their count alone. */
static Status run_update(Rpc *rpc, const char *sql, uint64_t *count, Error *err) {
    Result *result;
    TRY(query_start(rpc->request.query, sql, &result, err));
    const ArrowSchema *schema = result && !query_only_reads(sql) ? result_schema(result) : NULL;
    bool has_count = schema && schema->n_children == 1 && !strcmp(schema->children[0]->format, "L");
    for (ArrowArray rows; result; rows.release(&rows)) {
        TRY(result_next(result, &rows, err));
        if (!rows.release) break;
        if (has_count && rows.length) *count += *(const uint64_t *)rows.children[0]->buffers[1];
    }
    return ST_OK;
}

/* Runs once for each of the rows, or with NULL just once. */
static Status update(Rpc *rpc, const char *sql, const json_t *rows, Error *err) {
    if (!rows) TRY(check_bound(sql, rows, err));
    TRY(flight_open_query(rpc, sql, err));
    Buffer bound = {0}, outcome = {0}, reply = {0};
    uint64_t count = 0;
    size_t next = 0;
    Status st = ST_OK;
    while (!st && next < (rows ? json_array_size(rows) : 1)) {
        bound.size = 0;
        st = parameters_bind(sql, rows, &next, &bound, err);
        if (!st) st = run_update(rpc, buffer_text(&bound), &count, err);
    }
    buffer_free(&bound);
    request_count_query(&rpc->request, st, &(Output){0});
    if (st) return st;
    proto_add_number(&outcome, FLIGHT_FIRST, count);
    proto_add_message(&reply, FLIGHT_FIRST, &outcome);
    return rpc_reply(rpc, &reply, err);
}

/* A client that runs a query again sends the stream of its parameters again, which is spent by
 * then, so a query keeps its values until others come. An update must not: it would store them
 * twice. */
static Status put_prepared(Rpc *rpc, FlightCommand command, bool updates, Error *err) {
    Handle handle;
    json_t *prepared, *rows = NULL;
    TRY(find_prepared(rpc, command.body, &handle, &prepared, err));
    const char *sql = json_text(prepared, "sql");
    size_t count = parameters_count(sql);
    Status st = count ? parameters_receive(rpc, count, &rows, err) : ST_OK;
    if (!st && updates)
        st = update(rpc, sql, rows ? rows : json_member(prepared, "rows"), err);
    else if (!st && json_array_size(rows))
        st = handles_put(rpc->request.server->handles, &handle,
                         json_pack("{sO sO}", "sql", json_member(prepared, "sql"), "rows", rows),
                         strlen(sql) + json_dumpb(rows, NULL, 0, JSON_COMPACT), err);
    json_decref(rows);
    json_decref(prepared);
    return st;
}

Status flight_do_put(Rpc *rpc, Error *err) {
    FlightCommand command;
    const char *sql;
    TRY(unpack_descriptor(proto_bytes(rpc->message, DATA_DESCRIPTOR), &command, err));
    bool updates = bytes_spell(command.name, "CommandPreparedStatementUpdate");
    if (updates || bytes_spell(command.name, "CommandPreparedStatementQuery"))
        return put_prepared(rpc, command, updates, err);
    if (!bytes_spell(command.name, "CommandStatementUpdate"))
        return error_set(err, ST_UNSUPPORTED, "%.*s is not supported", (int)command.name.size,
                         command.name.data);
    TRY(proto_text(command.body, FLIGHT_FIRST, &rpc->request.arena, &sql, err));
    return update(rpc, sql, NULL, err);
}

/* NULL unless the engine knows them all. */
static const ArrowSchema *infer_parameters(Rpc *rpc, const char *sql, size_t count) {
    json_t *names = json_array();
    for (size_t i = 1; i <= count; i++) json_push(&names, json_sprintf("$%zu", i));
    json_t *rows = json_pack("[o]", names);
    Buffer numbered = {0};
    Result *described = NULL;
    Error ignored;
    bool is_bound =
        count && !parameters_bind(sql, rows, &(size_t){0}, &numbered, &ignored) &&
        !query_describe(rpc->request.query, buffer_text(&numbered), &described, &ignored);
    buffer_free(&numbered);
    json_decref(rows);
    const ArrowSchema *found = is_bound && described ? result_parameters(described) : NULL;
    return found && (size_t)found->n_children == count ? found : NULL;
}

/* Drivers choose how to bind a value by these types. Where the engine finds none, it is text. */
static Status add_parameters(Rpc *rpc, const char *sql, size_t count, Buffer *result, Error *err) {
    Buffer stream = {0}, texts = {0};
    const ArrowSchema *found = infer_parameters(rpc, sql, count);
    for (size_t i = 1; i <= count; i++) buffer_printf(&texts, "$%zu=u ", i);
    Status st = found ? flight_write_schema(found, &stream, err)
                      : flight_write_rows(buffer_text(&texts), json_array(), &stream, err);
    add_schema(result, PREPARED_PARAMETERS, &stream);
    buffer_free(&texts);
    buffer_free(&stream);
    return st;
}

/* Drivers take a statement without columns for an update. With NULL for its parameters a query may
 * not bind, and then has one column until it has values. */
static Status add_columns(Rpc *rpc, const char *sql, size_t count, Buffer *result, Error *err) {
    Buffer bound = {0}, stream = {0};
    Result *columns = NULL;
    Status st = parameters_bind(sql, NULL, &(size_t){0}, &bound, err);
    if (!st && query_only_reads(sql))
        st = query_describe(rpc->request.query, buffer_text(&bound), &columns, err);
    if (!st)
        st = collect(rpc, columns, &stream, err);
    else if (count && st == ST_INVALID && !strstr(err->text, "Parser Error"))
        st = flight_write_rows("unknown=u", json_array(), &stream, err);
    add_schema(result, PREPARED_COLUMNS, &stream);
    buffer_free(&bound);
    buffer_free(&stream);
    return st;
}

Status flight_prepare(Rpc *rpc, Bytes body, Buffer *result, Error *err) {
    const char *sql;
    TRY(proto_text(body, FLIGHT_FIRST, &rpc->request.arena, &sql, err));
    TRY(flight_open_query(rpc, sql, err));
    size_t count = parameters_count(sql);
    TRY(add_columns(rpc, sql, count, result, err));
    TRY(add_parameters(rpc, sql, count, result, err));
    Handle handle = flight_handle(rpc, HANDLE_PREPARED, (Bytes){0});
    TRY(handles_put(rpc->request.server->handles, &handle,
                    json_pack("{so}", "sql", json_string_nocheck(sql)), strlen(sql), err));
    proto_add_text(result, PREPARED_HANDLE, handle.id);
    return ST_OK;
}

Status flight_close_prepared(Rpc *rpc, Bytes body, Buffer *result, Error *err) {
    (void)result, (void)err;
    Handle handle = flight_handle(rpc, HANDLE_PREPARED, proto_bytes(body, FLIGHT_FIRST));
    json_decref(handles_get(rpc->request.server->handles, &handle, true));
    return ST_OK;
}

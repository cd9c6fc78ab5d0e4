/* The routes that run a query, and those that tell about queries. */
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "query/json_form.h"
#include "server/handlers.h"

/* How much of a result is held back, so that a failure before then can still be a 400. */
enum { STREAM_HELD_BYTES = 32 << 10, DOWNLOAD_HELD_BYTES = 4 << 20 };
enum { MOST_LISTED_FILES = 1000 };

static double milliseconds_since(int64_t start) {
    return (double)(clock_steady() - start) / 1e6;
}

/* Takes the text, and gives a string for each of its lines. */
static json_t *json_lines(Buffer *text) {
    json_t *lines = json_array();
    char *rest = text->size && !text->failed ? (char *)buffer_text(text) : NULL;
    for (char *line; (line = strsep(&rest, "\n")) && *line;)
        json_push(&lines, json_from_bytes(line));
    buffer_free(text);
    return lines;
}

static json_t *describe_scans(Session *session, ScanTotals totals) {
    Buffer skipped = {0};
    session_skipped(session, &skipped);
    // clang-format off
    return json_pack("{ss s{sI sI sI sI so} s[]}",
                     "operator", "Scans",
                     "metrics",
                         "files_considered", (json_int_t)totals.files,
                         "files_read", (json_int_t)totals.files_read,
                         "chunks_read", (json_int_t)totals.chunks_read,
                         "chunks_skipped", (json_int_t)totals.chunks_skipped,
                         "skipped_errors", json_lines(&skipped),
                     "children");
    // clang-format on
}

static void record_metrics(Request *request, const Output *output) {
    Session *session = query_session(request->query);
    ScanTotals totals = session_totals(session);
    Buffer files = {0};
    session_files(session, MOST_LISTED_FILES, &files);
    // clang-format off
    json_t *record = json_pack("{so so sO? sI sI sI sI sI so sn sn so}",
                               "username", json_from_bytes(request->caller.name),
                               "finished_at", json_time(clock_now()),
                               "query", request->shown,
                               "input_rows", (json_int_t)totals.rows,
                               "input_bytes", (json_int_t)totals.bytes_read,
                               "result_num_rows", (json_int_t)output->rows,
                               "result_size_in_bytes", (json_int_t)output->bytes,
                               "execution_time_ms", (json_int_t)milliseconds_since(request->began),
                               "file_paths", json_lines(&files),
                               "parsed_logical_plan", "optimized_logical_plan",
                               "node_metrics", describe_scans(session, totals));
    // clang-format on
    history_add(request->server->history, request->id, record);
    json_decref(record);
    Counters *counters = &request->server->counters;
    counters->files_read += totals.files_read;
    counters->bytes_read += totals.bytes_read;
    counters->result_rows += output->rows;
    counters->result_bytes += output->bytes;
}

void request_count_query(Request *request, Status outcome, const Output *output) {
    if (!outcome) record_metrics(request, output);
    bool is_cancelled = query_access(request->query)->cancelled;
    counters_add_query(&request->server->counters,
                       !outcome       ? OUTCOME_OK
                       : is_cancelled ? OUTCOME_CANCELLED
                                      : OUTCOME_FAILED,
                       clock_steady() - request->began);
}

static Status announce(Request *request, const Writer *writer, bool is_download, Error *err) {
    Reply *reply = &request->reply;
    reply_header(request, "x-beacon-query-id", request->id);
    reply->held_bytes = is_download ? DOWNLOAD_HELD_BYTES : STREAM_HELD_BYTES;
    reply->is_chunked = !is_download;
    if (!is_download) {
        reply_header(request, "Content-Type", writer->media_type);
        return ST_OK;
    }
    const char *name = arena_printf(&request->arena, "output.%s", writer->extensions[0]);
    return name ? reply_attachment(request, writer->media_type, name, err) : error_nomem(err);
}

static Status write_result(Request *request, const char *sql, Output *output, Error *err) {
    bool is_download = output->writer;
    if (is_download && !query_has_result(sql))
        return error_set(err, ST_INVALID, "output: the statement has no result, and was not run");
    if (!is_download) TRY(writer_named("arrows", &output->writer, err));
    TRY(announce(request, output->writer, is_download, err));
    TRY(output_query(output, request->query, sql, err));
    return output->result || is_download ? ST_OK : output_write(output, err);
}

/* HTTP/1.0, which many proxies speak, has no chunks: a result that broke off would look whole. */
static Status write_whole_result(Request *request, const char *sql, Output *output, Error *err) {
    TRY(request_open_spool(request, err));
    FileSink sink = file_sink_over(request->spool, "a temporary file");
    output->sink = &sink.sink;
    Status st = write_result(request, sql, output, err);
    output->sink = NULL;
    if (st) return st;
    int file = dup(request->spool);
    if (file < 0) return error_set(err, ST_IO, "too many files are open");
    return request->sink.adopt(&request->sink, file, output->bytes, err);
}

Status handle_query(Request *request, Error *err) {
    Server *server = request->server;
    Output output = {.settings = server->settings,
                     .temporary = lake_temporary(server->lake),
                     .sink = &request->sink};
    Buffer sql = {0};
    Status st = json_form_statement(request->json, server->settings, &sql, err);
    if (!st) st = json_form_output(request->json, &output.writer, &output.options, err);
    if (!st)
        st = (request->takes_chunks ? write_result : write_whole_result)(request, buffer_text(&sql),
                                                                         &output, err);
    buffer_free(&sql);
    request_count_query(request, st, &output);
    bool is_cancelled = query_access(request->query)->cancelled;
    /* Its client learns only that the connection broke. */
    if (st && !is_cancelled && request->reply.is_streaming)
        log_write(LOG_WARN, "query %s failed after its reply began: %s", request->id, err->text);
    return st;
}

Status handle_parse_query(Request *request, Error *err) {
    (void)request; /* its body has been parsed by now */
    (void)err;
    return ST_OK;
}

static Status captured_id(Request *request, char id[UUID_SIZE], Error *err) {
    if (uuid_parse(request->captured, id)) return ST_OK;
    return error_set(err, ST_INVALID, "the query's id is not a UUID");
}

Status handle_query_metrics(Request *request, Error *err) {
    char id[UUID_SIZE];
    TRY(captured_id(request, id, err));
    json_t *record = history_find(request->server->history, id);
    const Caller *caller = &request->caller;
    if (record && (caller->kind == CALLER_ADMIN || json_has(record, "username", caller->name)))
        return reply_json(request, record, err);
    json_decref(record);
    return error_set(err, ST_NOT_FOUND, "Query %s not found", id);
}

/* A request has no caller, and its body has not been read, until its turn comes. */
static json_t *describe_request(Request *request) {
    pthread_mutex_lock(&request->lock);
    Query *query = request->query;
    double progress = query ? query_progress(query) : -1;
    // clang-format off
    json_t *entry = json_pack("{ss ss so? so? sI so?}",
                              "query_id", request->id,
                              "state", request->began ? "running" : "waiting",
                              "username", request->began ? json_from_bytes(request->caller.name) : NULL,
                              "query", json_deep_copy(request->shown),
                              "elapsed_ms", (json_int_t)milliseconds_since(request->arrived),
                              "progress", progress < 0 ? NULL : json_real(progress));
    // clang-format on
    pthread_mutex_unlock(&request->lock);
    return entry;
}

Status handle_running_queries(Request *request, Error *err) {
    Server *server = request->server;
    json_t *list = json_array();
    pthread_mutex_lock(&server->lock);
    for (Request *other = server->handled; other; other = other->next)
        if (other->route->is_query) json_push(&list, describe_request(other));
    pthread_mutex_unlock(&server->lock);
    return reply_json(request, list, err);
}

/* A query's id comes only with its first rows, so its client names it by a tag of its own making.
 */
Status handle_query_progress(Request *request, Error *err) {
    Server *server = request->server;
    json_t *found = NULL;
    pthread_mutex_lock(&server->lock);
    for (Request *other = server->handled; other && !found; other = other->next) {
        const char *tag = other->route->is_query ? request_parameter(other, "tag") : NULL;
        if (tag && !strcmp(tag, request->captured)) found = describe_request(other);
    }
    pthread_mutex_unlock(&server->lock);
    bool is_own = found && (json_is_null(json_object_get(found, "username")) ||
                            json_has(found, "username", request->caller.name));
    json_t *shown = is_own ? json_pack("{sO sO}", "state", json_object_get(found, "state"),
                                       "progress", json_object_get(found, "progress"))
                           : json_null();
    json_decref(found);
    return reply_json(request, shown, err);
}

Status handle_cancel_query(Request *request, Error *err) {
    Server *server = request->server;
    char id[UUID_SIZE];
    TRY(captured_id(request, id, err));
    pthread_mutex_lock(&server->lock);
    Request *other = server->handled;
    while (other && strcmp(other->id, id)) other = other->next;
    if (other) request_cancel(other, "the super-user stopped it");
    pthread_mutex_unlock(&server->lock);
    if (!other) return error_set(err, ST_NOT_FOUND, "Query %s is not running", id);
    request->reply.status = 204;
    return ST_OK;
}

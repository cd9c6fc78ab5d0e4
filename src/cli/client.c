#include "cli/client.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/json.h"

Status client_open(const Arguments *arguments, Client *out, Error *err) {
    const Settings *settings = &arguments->settings;
    *out = (Client){.arguments = arguments};
    if (arguments->server ? arguments->datasets : arguments->user)
        return error_set(err, ST_INVALID, "--user goes with --server, and --datasets without it");
    if (arguments->user) {
        bool is_set =
            !strcmp(arguments->user, settings->admin_username) && settings->admin_password;
        out->password = is_set ? settings->admin_password : getpass("Password: ");
    }
    watch_prepare();
    if (arguments->server) return (out->http = http_create()) ? ST_OK : error_nomem(err);
    LakeOptions options = {settings, arguments->datasets ? arguments->datasets : ".", false};
    return lake_open(&options, &out->lake, err);
}

void client_close(Client *client) {
    lake_close(client->lake);
    http_destroy(client->http);
}

Status client_choose_writer(const char *format, const Writer **out, Error *err) {
    bool is_terminal = isatty(STDOUT_FILENO);
    TRY(writer_named(format ? format : is_terminal ? "table" : "csv", out, err));
    if (is_terminal && (*out)->is_binary)
        return error_set(err, ST_INVALID, "%s is not text: add -o FILE, or redirect the output",
                         format);
    return ST_OK;
}

static void report_skipped(Query *query) {
    Buffer skipped = {0};
    session_skipped(query_session(query), &skipped);
    for (const char *line = buffer_text(&skipped); *line;) {
        int length = (int)strcspn(line, "\n");
        fprintf(stderr, "pharos: skipped %.*s\n", length, line);
        line += length + (line[length] == '\n');
    }
    buffer_free(&skipped);
}

static void cancel_query(void *query) {
    query_cancel(query);
}

static double query_fraction(void *query) {
    return query_progress(query);
}

static Status answer_here(Client *client, const char *sql, Output *output, const char *draft,
                          Error *err) {
    Query *query;
    TRY(query_create(client->lake, &(Caller){.kind = CALLER_LOCAL}, &query, err));
    output->settings = &client->arguments->settings;
    output->temporary = lake_temporary(client->lake);
    client->watch = (Watch){cancel_query, query_fraction, query, .draft = draft};
    Status st = watch_start(&client->watch, err);
    if (!st) {
        st = output_query(output, query, sql, err);
        watch_stop(&client->watch);
        report_skipped(query);
    }
    query_close(query);
    return st;
}

static void hang_up(void *access) {
    ((Access *)access)->cancelled = true;
}

static double unknown_fraction(void *access) {
    (void)access;
    return -1;
}

static Status read_refusal(const HttpReply *reply, Error *err) {
    json_t *quoted = json_loads(reply->problem, JSON_DECODE_ANY, NULL);
    const char *message = json_string_value(quoted);
    Status st = message ? error_set(err, ST_INVALID, "%s", message)
                        : error_set(err, ST_IO, "the server answered %ld: %.200s", reply->status,
                                    reply->problem);
    json_decref(quoted);
    return st;
}

/* With no sink, the reply is dropped. */
static Status pass_on(void *context, Buffer *bytes, Error *err) {
    Sink *sink = context;
    Status st = sink ? sink->write(sink, bytes, err) : ST_OK;
    bytes->size = 0;
    return st;
}

static Status post(Client *client, const char *url, const char *body, Sink *sink, Error *err) {
    Access access = {0};
    Buffer result = {0};
    HttpRequest request = {"POST",
                           url,
                           {"Content-Type: application/json"},
                           1,
                           .user = client->arguments->user,
                           .password = client->password,
                           .is_one_long_try = true,
                           .body = body,
                           .body_size = strlen(body),
                           .out = &result,
                           .limit = UINT64_MAX,
                           .drain = pass_on,
                           .context = sink};
    HttpReply reply = {0};
    client->watch = (Watch){hang_up, unknown_fraction, .context = &access};
    TRY(watch_start(&client->watch, err));
    Status st = http_send(client->http, &access, &request, &reply, err);
    if (st && http_succeeded(&reply)) error_prefix(err, "the result broke off");
    if (!st && !http_succeeded(&reply)) st = read_refusal(&reply, err);
    watch_stop(&client->watch);
    buffer_free(&result);
    return st;
}

static Status answer_there(Client *client, const char *sql, Output *output, Error *err) {
    Sink *sink = query_has_result(sql) ? output->sink : NULL;
    json_t *query = json_pack("{ss so?}", "sql", sql, "output",
                              sink ? json_pack("{ss}", "format", output->writer->names[0]) : NULL);
    if (!query) return error_set(err, ST_INVALID, "the statement is not UTF-8");
    char *body = json_compact(query);
    Buffer url = {0};
    buffer_printf(&url, "%s/api/query", client->arguments->server);
    Status st =
        body && !url.failed ? post(client, buffer_text(&url), body, sink, err) : error_nomem(err);
    buffer_free(&url);
    free(body);
    json_decref(query);
    return st;
}

static Status answer(Client *client, const char *sql, Output *output, const char *draft,
                     Error *err) {
    return client->lake ? answer_here(client, sql, output, draft, err)
                        : answer_there(client, sql, output, err);
}

/* Passes bytes on, once the progress bar is out of their way. */
typedef struct {
    Sink sink, *next;
    Watch *watch;
} TerminalSink;

static Status write_to_terminal(Sink *sink, Buffer *bytes, Error *err) {
    TerminalSink *terminal = (TerminalSink *)sink;
    watch_hide(terminal->watch);
    return terminal->next->write(terminal->next, bytes, err);
}

Status client_write(Client *client, const char *sql, Output *output, FileSink *file, Error *err) {
    TerminalSink terminal = {{.write = write_to_terminal}, &file->sink, &client->watch};
    output->sink = isatty(file->file) ? &terminal.sink : &file->sink;
    Status st = answer(client, sql, output, file->draft, err);
    output->sink = NULL;
    return st;
}

Status client_print(Client *client, const char *sql, const Writer *writer, Error *err) {
    FileSink file = file_sink_over(STDOUT_FILENO, "standard output");
    fflush(stdout);
    return client_write(client, sql, &(Output){.writer = writer}, &file, err);
}

Status client_rows(Client *client, const char *sql, json_t **out, Error *err) {
    MemorySink memory = memory_sink();
    Output output = {.sink = &memory.sink};
    TRY(writer_named("json", &output.writer, err));
    Status st = answer(client, sql, &output, NULL, err);
    if (!st && !(*out = json_loads(buffer_text(&memory.bytes), 0, NULL)))
        st = error_set(err, ST_IO, "the answer is not JSON");
    buffer_free(&memory.bytes);
    return st;
}

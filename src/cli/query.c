/* pharos query */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/watch.h"
#include "query/output/output.h"

typedef struct {
    Sink terminal; /* passes bytes on to `file`, once the progress bar is out of their way */
    FileSink file;
    const Arguments *arguments;
    Output output;
    Watch watch;
} Run;

static Status write_to_terminal(Sink *sink, Buffer *bytes, Error *err) {
    Run *run = (Run *)sink;
    watch_hide(&run->watch);
    return run->file.sink.write(&run->file.sink, bytes, err);
}

static Status choose_writer(const Arguments *arguments, const Writer **out, Error *err) {
    bool is_terminal = !arguments->output && isatty(STDOUT_FILENO);
    if (!arguments->format && arguments->output) return writer_of_path(arguments->output, out, err);
    TRY(writer_named(arguments->format ? arguments->format
                     : is_terminal     ? "table"
                                       : "csv",
                     out, err));
    if (is_terminal && (*out)->is_binary)
        return error_set(err, ST_INVALID, "%s is not text: add -o FILE, or redirect the output",
                         arguments->format);
    return ST_OK;
}

static Status parse_options(const char *text, json_t **out, Error *err) {
    json_error_t error;
    if (!text) return ST_OK;
    *out = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    if (json_is_object(*out)) return ST_OK;
    return error_set(err, ST_INVALID, "--format-options: %s", *out ? "not an object" : error.text);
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

static void cancel(void *query) {
    query_cancel(query);
}

static double progress(void *query) {
    return query_progress(query);
}

static Status answer(Run *run, Lake *lake, Error *err) {
    Query *query;
    TRY(query_create(lake, &(Caller){.kind = CALLER_LOCAL}, &query, err));
    run->output.temporary = lake_temporary(lake);
    run->watch = (Watch){cancel, progress, query, .draft = run->file.draft};
    Status st = watch_start(&run->watch, err);
    if (!st) {
        st = output_query(&run->output, query, run->arguments->operands[0], err);
        watch_stop(&run->watch);
        report_skipped(query);
    }
    if (!st && !run->output.result && run->arguments->output)
        st = error_set(err, ST_INVALID, "the statement ran, but has no result to write to %s",
                       run->arguments->output);
    query_close(query);
    return st;
}

static Status open_and_answer(Run *run, Error *err) {
    const Arguments *arguments = run->arguments;
    if (arguments->output) TRY(file_sink_open(arguments->output, &run->file, err));
    bool is_in_bar_way = isatty(run->file.file);
    run->output.sink = is_in_bar_way ? &run->terminal : &run->file.sink;
    LakeOptions options = {.settings = &arguments->settings,
                           .datasets = arguments->datasets ? arguments->datasets : "."};
    Lake *lake = NULL;
    Status st = lake_open(&options, &lake, err);
    if (!st) {
        st = answer(run, lake, err);
        lake_close(lake);
    }
    return arguments->output ? file_sink_close(&run->file, st, err) : st;
}

int command_query(const Arguments *arguments) {
    Run run = {.terminal.write = write_to_terminal,
               .file = file_sink_over(STDOUT_FILENO, "standard output"),
               .arguments = arguments,
               .output.settings = &arguments->settings};
    Error err;
    watch_prepare();
    Status st = choose_writer(arguments, &run.output.writer, &err);
    if (!st) st = parse_options(arguments->format_options, &run.output.options, &err);
    if (!st) st = open_and_answer(&run, &err);
    json_decref(run.output.options);
    watch_deliver(&run.watch);
    return command_exit(st, &err);
}

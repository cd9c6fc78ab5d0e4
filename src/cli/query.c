/* pharos query */
#include <unistd.h>

#include "base/heap.h"
#include "cli/client.h"

static Status choose_writer(const Arguments *arguments, const Writer **out, Error *err) {
    if (!arguments->output) return client_choose_writer(arguments->format, out, err);
    return arguments->format ? writer_named(arguments->format, out, err)
                             : writer_of_path(arguments->output, out, err);
}

static Status parse_options(const char *text, json_t **out, Error *err) {
    json_error_t error;
    if (!text) return ST_OK;
    *out = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    if (json_is_object(*out)) return ST_OK;
    return error_set(err, ST_INVALID, "--format-options: %s", *out ? "not an object" : error.text);
}

static Status answer(Client *client, Output *output, Error *err) {
    const char *path = client->arguments->output;
    FileSink file = file_sink_over(STDOUT_FILENO, "standard output");
    const char *sql = client->arguments->operands[0];
    if (path && !query_has_result(sql))
        return error_set(err, ST_INVALID, "%s: the statement has no result, and was not run", path);
    const char *scratch = client->lake ? lake_temporary(client->lake) : NULL;
    if (path) TRY(file_sink_open(path, scratch, &file, err));
    Status st = client_write(client, sql, output, &file, err);
    return path ? file_sink_close(&file, st, err) : st;
}

int command_query(const Arguments *arguments) {
    Client client = {0};
    Output output = {0};
    Error err;
    Status st = choose_writer(arguments, &output.writer, &err);
    if (!st) st = parse_options(arguments->format_options, &output.options, &err);
    if (!st) st = client_open(arguments, &client, &err);
    heap_favour_speed();
    if (!st) st = answer(&client, &output, &err);
    client_close(&client);
    json_decref(output.options);
    watch_deliver(&client.watch);
    return command_exit(st, &err);
}

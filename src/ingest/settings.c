/* The commands that set up buffers, the operator and further ports. */
#include "base/folder.h"
#include "ingest/command.h"
#include "query/member.h"

Status set_threshold(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    const char *scope = option_scope(command);
    Threshold set = {option_micros(command, "time", DEFAULT_THRESHOLD.micros),
                     option_bytes(command, "volume", DEFAULT_THRESHOLD.bytes),
                     option_switch(command, command->options, "write_immediate", false)};
    TRY(command->status);
    /* In a script, all three may come from variables that are not set. */
    if (command->source == FROM_REQUEST || command->source == FROM_CONSOLE)
        if (!member_find(command->options, "time volume write_immediate"))
            return error_set(err, ST_INVALID, "expected time, volume or write_immediate");
    bool removes = *scope && !set.micros && !set.bytes;
    pthread_mutex_lock(&ingest->lock);
    if (removes) json_object_del(ingest->thresholds, scope);
    bool failed =
        !removes && json_object_set_new(ingest->thresholds, scope,
                                        json_pack("[IIb]", (json_int_t)set.micros,
                                                  (json_int_t)set.bytes, set.is_immediate));
    for (Stream *stream = ingest->first_stream; stream; stream = stream->next)
        stream->threshold = threshold_of(ingest, stream->name);
    pthread_mutex_unlock(&ingest->lock);
    return failed ? error_nomem(err)
                  : state_put(command, "threshold", scope, removes ? NULL : command->text, err);
}

Status flush_buffers(Command *command, Error *err) {
    const char *scope = option_scope(command);
    TRY(command->status);
    int queries = command->query != NULL;
    streams_count_waiting(command->ingest, queries);
    Status st = streams_load(command->ingest, *scope ? scope : NULL, err);
    streams_count_waiting(command->ingest, -queries);
    return st;
}

static Status choose_folder(Command *command, const char *key, const char **folder, Error *err) {
    Ingest *ingest = command->ingest;
    const char *path =
        option_text(command, command->options, key, json_text(ingest->variables, key));
    TRY(command->status);
    TRY_IN(folder_make(path, err), err, "%s %s", key, path);
    pthread_mutex_lock(&ingest->lock);
    const char *kept = strcmp(*folder, path) ? arena_strdup(&ingest->arena, path) : *folder;
    if (kept) *folder = kept;
    pthread_mutex_unlock(&ingest->lock);
    return kept ? ST_OK : error_nomem(err);
}

Status run_operator(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    OperatorOptions options = {
        option_number(command, "threads", DEFAULT_OPERATOR.threads, 1, MOST_OPERATORS),
        option_switch(command, command->options, "create_table", true),
        option_switch(command, command->options, "compress_json", true),
        option_switch(command, command->options, "update_tsd_info", false),
        option_switch(command, command->options, "archive_json", true) ? ARCHIVE_ALWAYS
                                                                       : ARCHIVE_NEVER,
        NULL};
    const char *limit = option_text(command, command->options, "limit_tables", "");
    TRY(command->status);
    if (*limit) options.tables = command_keep(command, json_object());
    TRY_IN(parse_tables(limit, options.tables, &command->arena, err), err, "limit_tables");
    TRY(choose_folder(command, "watch_dir", &ingest->folders.watch, err));
    TRY(choose_folder(command, "err_dir", &ingest->folders.error, err));
    TRY(choose_folder(command, "archive_dir", &ingest->folders.archive, err));
    pthread_mutex_lock(&ingest->lock);
    json_decref(ingest->options.tables);
    json_incref(options.tables);
    ingest->options = options;
    pthread_mutex_unlock(&ingest->lock);
    TRY(operator_adjust(ingest, err));
    return command_remember(command, "operator", "", err);
}

/* Until the next `run operator` or restart. */
Status exit_operator(Command *command, Error *err) {
    (void)err;
    pthread_mutex_lock(&command->ingest->lock);
    command->ingest->options.threads = 0;
    pthread_mutex_unlock(&command->ingest->lock);
    return ST_OK;
}

Status run_streamer(Command *command, Error *err) {
    buffer_puts(command->out, "The streamer always runs.\n");
    return buffer_status(command->out, err);
}

Address option_address(Command *command) {
    const json_t *options = command->options;
    const char *host = option_text(command, options, "internal_ip",
                                   option_text(command, options, "external_ip", NULL));
    const char *port_key =
        json_object_get(options, "internal_port") ? "internal_port" : "external_port";
    return (Address){option_switch(command, options, "bind", true) ? host : NULL,
                     (unsigned)option_number(command, port_key, 0, 1, UINT16_MAX)};
}

Status run_rest_server(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    Address address = option_address(command);
    if (option_switch(command, command->options, "ssl", false))
        option_fail(command, "ssl", "false, since TLS is a setting of the whole server");
    TRY(command->status);
    const char *name =
        arena_printf(&command->arena, "%s:%u", address.host ? address.host : "*", address.port);
    if (!name) return error_nomem(err);
    if (json_object_get(ingest->ports, name) || !strcmp(name, ingest->host.address)) return ST_OK;
    TRY(ingest->host.listen(ingest->host.context, address.host, address.port, err));
    if (json_object_set_new(ingest->ports, name, json_true())) return error_nomem(err);
    return command_remember(command, "port", "", err);
}

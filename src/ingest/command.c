#include "ingest/command.h"

enum { MOST_COMMAND_BYTES = 1 << 20, MOST_NESTING = 16 };

enum {
    CHANGES = 1,
    FOR_READERS = 2,
    IN_HELPERS = 4,
    HAS_SUBJECT = 8,
    IS_RAW = 16, /* it reads all that follows its first words by itself */
};

static Action help;

#define SCOPE "dbms table "
#define ADDRESS "external_ip external_port internal_ip internal_port bind threads "
#define FOLDERS "watch_dir err_dir archive_dir "

/* The first that fits is taken. A word may have an s added. */
// clang-format off
static const struct Verb {
    const char *words;
    Action *run;
    unsigned traits;
    const char *options;
} verbs[] = {
    {"blockchain add", insert_policy, CHANGES | IS_RAW, ""},
    {"blockchain delete policy", drop_policy, CHANGES, "id master local"},
    {"blockchain drop policy", drop_policy, CHANGES, "id"},
    {"blockchain get", get_policies, HAS_SUBJECT, "id"},
    {"blockchain insert", insert_policy, CHANGES | IS_RAW, ""},
    {"blockchain prepare policy", check_policy, IS_RAW, ""},
    {"blockchain push", insert_policy, CHANGES | IS_RAW, ""},
    {"connect dbms", connect_dbms, CHANGES | HAS_SUBJECT,
     "type ip port user password sslmode sslrootcert unlog memory autocommit"},
    {"create table tsd_info", create_tsd_info, CHANGES, "dbms"},
    {"disconnect dbms", disconnect_dbms, CHANGES | HAS_SUBJECT, ""},
    {"drop partition", drop_partition, CHANGES | HAS_SUBJECT, SCOPE "keep"},
    {"drop table", drop_stored_table, CHANGES | HAS_SUBJECT, "dbms"},
    {"exit broker", exit_broker, CHANGES, ""},
    {"exit msg client", exit_msg_client, CHANGES | HAS_SUBJECT, ""},
    {"exit operator", exit_operator, CHANGES, ""},
    {"flush buffer", flush_buffers, CHANGES, SCOPE},
    {"get aggregation by time", get_aggregation_by_time, 0,
     SCOPE "value_column function limit round timezone format"},
    {"get aggregation config", get_aggregation_configs, 0, SCOPE "format"},
    {"get aggregation ingest", get_aggregation_configs, 0, SCOPE "format"},
    {"get aggregation table", get_aggregation_configs, 0, SCOPE "format"},
    {"get aggregation", get_aggregations, 0, SCOPE "value_column function round format"},
    {"get column", get_columns, 0, SCOPE "format"},
    {"get database", get_databases, 0, "format"},
    {"get dictionary", get_dictionary, 0, "format"},
    {"get dynamic stat", get_dynamic_stats, IN_HELPERS, "name format"},
    {"get error log", get_error_log, IN_HELPERS, "format"},
    {"get helper", get_helpers, 0, "format"},
    {"get msg client", get_msg_client, 0, "id format"},
    {"get operator insert", get_operator_inserts, IN_HELPERS, "format"},
    {"get operator summary", get_operator_summary, IN_HELPERS, "format"},
    {"get operator", get_operator, IN_HELPERS, "format"},
    {"get partition", get_partitions, 0, SCOPE "format"},
    {"get processes", get_processes, IN_HELPERS, "format"},
    {"get profiler output", get_profiler_output, 0, "target format"},
    {"get queries time", get_queries_time, 0, "format"},
    {"get query log", get_query_log, 0, "format"},
    {"get scheduler", get_scheduler, 0, "format"},
    {"get status", get_status, FOR_READERS | IN_HELPERS, "format"},
    {"get streaming config", get_streaming_config, 0, "format"},
    {"get streaming", get_streaming, 0, "format"},
    {"help", help, FOR_READERS | IN_HELPERS, ""},
    {"helper", command_helpers, IS_RAW, ""},
    {"if", run_if, CHANGES | IS_RAW, ""},
    {"partition", set_partition, CHANGES | IS_RAW, ""},
    {"process", process_script, CHANGES | IS_RAW, ""},
    {"query explain", query_explain, HAS_SUBJECT, "format"},
    {"query status", query_status, HAS_SUBJECT, "format"},
    {"reset aggregation", reset_aggregations, CHANGES, SCOPE "value_column"},
    {"reset dynamic stat", reset_dynamic_stats, CHANGES | IN_HELPERS, ""},
    {"reset error log", reset_error_log, CHANGES | IN_HELPERS, ""},
    {"reset query log", reset_query_log, CHANGES, ""},
    {"reset query timer", reset_query_timer, CHANGES, ""},
    {"run helper", run_helpers, CHANGES, "type count"},
    {"run kafka consumer", run_kafka_consumer, CHANGES,
     "ip port enable_tls reset group_id topic log log_error"},
    {"run message broker", run_broker, CHANGES, ADDRESS "user password enable_tls tls_cert tls_key"},
    {"run msg client", run_msg_client, CHANGES,
     "broker port user password enable_tls client_id qos topic log log_error user-agent"},
    {"run operator", run_operator, CHANGES,
     FOLDERS "threads create_table archive_json compress_json limit_tables update_tsd_info "
     "flush_streaming archive_sql compress_sql file_type policy master_node blockchain company "
     "distributor"},
    {"run rest server", run_rest_server, CHANGES, ADDRESS "timeout ssl"},
    {"run streamer", run_streamer, CHANGES, "prep_dir watch_dir err_dir"},
    {"schedule", schedule_task, CHANGES | IS_RAW, ""},
    {"set aggregation encoding", set_aggregation_encoding, CHANGES, SCOPE "encoding tolerance"},
    {"set aggregation ingest", set_aggregation_ingest, CHANGES, SCOPE "source derived"},
    {"set aggregation threshold", set_aggregation_thresholds, CHANGES,
     SCOPE "column min max avg count"},
    {"set aggregation", set_aggregation, CHANGES,
     SCOPE "intervals time time_column value_column target_dbms target_table"},
    {"set buffer threshold", set_threshold, CHANGES, SCOPE "time volume write_immediate"},
    {"set ingestion in aggregation", set_aggregation_frequency, CHANGES, SCOPE "frequency interval"},
    {"set profiler", set_profiler, CHANGES | HAS_SUBJECT, "target"},
    {"set query log", set_query_log, CHANGES | IS_RAW, ""},
    {"sql", run_sql, FOR_READERS | IS_RAW, ""},
    {"task remove", remove_task, CHANGES, "name"},
};
// clang-format on

static Status help(Command *command, Error *err) {
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        buffer_printf(command->out, "%s%s%s\n", verbs[i].words, *verbs[i].options ? ", with: " : "",
                      verbs[i].options);
    return buffer_status(command->out, err);
}

/* What follows the words, or NULL if the text does not begin with them. */
static const char *after_words(const char *text, const char *words) {
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        text += strspn(text, " ");
        if (strncasecmp(text, words, length) != 0) return NULL;
        text += length + (text[length] == 's');
        if (*text && *text != ' ' && *text != '(') return NULL;
    }
    return text + strspn(text, " ");
}

json_t *command_keep(Command *command, json_t *value) {
    return json_array_append_new(command->kept, value) ? NULL : value;
}

Status command_open_query(Command *command, Query **out, Error *err) {
    if (!command->query)
        TRY(query_create(command->ingest->lake, &(Caller){.kind = CALLER_ADMIN}, &command->query,
                         err));
    *out = command->query;
    return ST_OK;
}

static Status parse_rest(Command *command, const struct Verb *verb, const char *rest, Error *err) {
    const char *where = verb->traits & IS_RAW ? NULL : find_word(rest, "where");
    Span subject = span_trim((Span){rest, where ? (size_t)(where - rest) : strlen(rest)});
    if (!(command->subject = arena_strndup(&command->arena, subject.at, subject.size)))
        return error_nomem(err);
    if (subject.size && !(verb->traits & (HAS_SUBJECT | IS_RAW)))
        return error_set(err, ST_INVALID, "'%.*s' cannot follow", (int)strcspn(rest, " ="), rest);
    TRY(options_parse(command, where ? where + strlen("where") : "", &command->options, err));
    options_check(command, command->options, verb->options);
    return command->status;
}

static Status permit(const Command *command, unsigned traits, const char *what, bool may_change,
                     Error *err) {
    if (command->query && !(traits & FOR_READERS))
        TRY(query_require_admin(command->query, what, err));
    if (traits & CHANGES && !may_change)
        return error_set(err, ST_INVALID, "%s changes something, so it needs a POST", what);
    if (!command->ingest->lake && !(traits & IN_HELPERS))
        return error_set(err, ST_INVALID, "%s does not run in a helper", what);
    return ST_OK;
}

static Status run_verb(Command *command, const struct Verb *verb, const char *rest, Error *err) {
    TRY(parse_rest(command, verb, rest, err));
    if (verb->traits & CHANGES) pthread_mutex_lock(&command->ingest->commanding);
    int64_t began = clock_steady();
    Status st = verb->run(command, err);
    if (command->source == FROM_REQUEST)
        profiler_step(command->ingest, command->may_change ? PROFILED_POST : PROFILED_GET,
                      verb->words, began);
    if (verb->traits & CHANGES) pthread_mutex_unlock(&command->ingest->commanding);
    return st;
}

/* `run client (...)` names other nodes, and a lone server is all of them. */
static const char *without_destination(const char *text) {
    const char *rest = after_words(text, "run client");
    return rest && *rest == '(' && strchr(rest, ')') ? strchr(rest, ')') + 1 : text;
}

static Status dispatch(Command *command, const char *text, Error *err) {
    size_t size = strlen(text);
    if (size > MOST_COMMAND_BYTES || !text_is_utf8(text, size))
        return error_set(err, ST_INVALID, "a command is UTF-8 of at most 1 MiB");
    const char *after_get = after_words(text, "get"), *asked = after_get ? after_get : text;
    if (is_variable(asked)) {
        TRY(permit(command, 0, "reading a variable", command->may_change, err));
        return show_variable(command, asked + 1, err);
    }
    TRY(command_expand(command, text, err));
    text = without_destination(command->text);
    if (!*text)
        return command->source == FROM_SCRIPT ? ST_OK
                                              : error_set(err, ST_INVALID, "the command is empty");
    for (const struct Verb *verb = verbs; verb < verbs + COUNT_OF(verbs); verb++) {
        const char *rest = after_words(text, verb->words);
        if (!rest || *rest == '=') continue;
        TRY(permit(command, verb->traits, verb->words, command->may_change, err));
        Status st = run_verb(command, verb, rest, err);
        return st && !(verb->traits & IS_RAW) ? error_wrap(err, st, "%s", verb->words) : st;
    }
    if (is_assignment(text)) {
        TRY(permit(command, CHANGES, "setting a variable", command->may_change, err));
        return assign_variable(command, err);
    }
    const char *where = find_word(text, "where"); /* what follows may hold a password */
    return error_set(err, ST_UNSUPPORTED, "unknown command '%.*s'; help lists them",
                     (int)(where ? (size_t)(where - text) : strlen(text)), text);
}

static Status execute(Command *command, const char *text, Error *err) {
    static _Thread_local int depth;
    if (depth == MOST_NESTING)
        return error_set(err, ST_INVALID, "commands nest more than %d deep", MOST_NESTING);
    depth++;
    command->err = err;
    Status st = (command->kept = json_array()) ? dispatch(command, text, err) : error_nomem(err);
    depth--;
    if (command->source != FROM_REQUEST) query_close(command->query);
    json_decref(command->kept);
    arena_free(&command->arena);
    return st;
}

Status command_run(Ingest *ingest, CommandSource source, const char *text, Buffer *out,
                   Error *err) {
    Buffer unwanted = {0};
    Status st = execute(
        &(Command){ingest, source, .may_change = true, .out = out ? out : &unwanted}, text, err);
    buffer_free(&unwanted);
    return st;
}

Status ingest_command(Ingest *ingest, Query *query, const char *text, bool may_change, Buffer *out,
                      Error *err) {
    return execute(&(Command){ingest, FROM_REQUEST, query, .may_change = may_change, .out = out},
                   text, err);
}

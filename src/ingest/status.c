/* The commands that report on buffers, the operator and errors. */
#include <math.h>
#include <unistd.h>

#include "ingest/command.h"
#include "ingest/subscription.h"

#define COUNT(value) ((json_int_t)(value))

typedef json_t *StreamRow(const Stream *stream, int64_t now);

/* A row may be NULL, for none. */
static json_t *list_streams(Command *command, StreamRow *describe) {
    json_t *rows = command_keep(command, json_array());
    pthread_mutex_lock(&command->ingest->lock);
    for (const Stream *stream = command->ingest->first_stream; stream; stream = stream->next)
        json_array_append_new(rows, describe(stream, micros_now()));
    pthread_mutex_unlock(&command->ingest->lock);
    return rows;
}

static double hundredths(double value) {
    return round(value * 100) / 100;
}

static json_t *node_name(const Ingest *ingest) {
    return ingest->lake ? json_sprintf("pharos@%s", ingest->host.address)
                        : json_sprintf("helper@%d", (int)getpid());
}

Status get_status(Command *command, Error *err) {
    const char *name = string_text(command_keep(command, node_name(command->ingest)));
    if (reply_wants_json(command))
        return reply_json_value(
            command, command_keep(command, json_pack("{ss+}", "Status", name, " running")), err);
    buffer_printf(command->out, "%s running\n", name);
    return command->status;
}

static json_t *streaming_row(const Stream *stream, int64_t now) {
    const Threshold *threshold = &stream->threshold;
    int64_t waited =
        stream->pending.size ? now - ((const Pending *)stream->pending.data)->arrived : 0;
    return json_pack("[sIIIIIIffIIo]", stream->name, COUNT(stream->files), COUNT(stream->file_rows),
                     COUNT(stream->calls), COUNT(stream->streamed_rows), COUNT(stream->rows),
                     COUNT(stream->immediate_rows), hundredths((double)threshold->bytes / 1024),
                     hundredths(100 * (double)stream->bytes / (double)MAX(threshold->bytes, 1)),
                     COUNT(threshold->micros / MICROS_PER_SECOND),
                     COUNT(MAX(threshold->micros - MAX(waited, 0), 0) / MICROS_PER_SECOND),
                     json_duration(stream->last_arrival ? now - stream->last_arrival : 0, false));
}

Status get_streaming(Command *command, Error *err) {
    return reply_rows(command, list_streams(command, streaming_row),
                      reply_wants_json(command)
                          ? "table|File Put|File Rows|Streaming Put|Streaming Rows|Streaming "
                            "Cached|Immediate|Threshold Volume|% Buffer Fill|Threshold Time|Time "
                            "Left|Last Process"
                          : "DBMS-Table|Put files|Put Rows|Streaming Calls|Streaming Rows|Cached "
                            "Rows|Counter Immediate|Threshold Volume(KB)|Buffer Fill(%)|Threshold "
                            "Time(sec)|Time Left (Sec)|Last Process HH:MM:SS",
                      err);
}

Status get_streaming_config(Command *command, Error *err) {
    static const char scoped_headings[] = "Scope|Threshold Time|Threshold Volume|Write Immediate";
    Ingest *ingest = command->ingest;
    json_t *scoped = command_keep(command, json_array()), *value;
    json_int_t buffered = 0;
    const char *scope;
    pthread_mutex_lock(&ingest->lock);
    for (const Stream *stream = ingest->first_stream; stream; stream = stream->next)
        buffered += COUNT(stream->rows);
    json_object_foreach(ingest->thresholds, scope, value) {
        Threshold set = threshold_of(ingest, scope);
        if (*scope)
            reply_add(command, scoped,
                      json_pack("[sIIb]", scope, COUNT(set.micros / MICROS_PER_SECOND),
                                COUNT(set.bytes), set.is_immediate));
    }
    Threshold global = threshold_of(ingest, "");
    json_int_t seconds = global.micros / MICROS_PER_SECOND, flushed = COUNT(ingest->flushed_rows);
    pthread_mutex_unlock(&ingest->lock);
    if (reply_wants_json(command)) {
        value = json_pack("{ss sI sI sb sI sI sO}", "status", "Running", "Threshold_Time", seconds,
                          "Threshold_Volume", COUNT(global.bytes), "Write_Immediate",
                          global.is_immediate, "Buffered_Rows", buffered, "Flushed_Rows", flushed,
                          "Scoped", rows_as_objects(command, scoped, scoped_headings));
        return reply_json_value(command, command_keep(command, value), err);
    }
    value = json_pack("[[sIs][sIs][sbs][sIs][sIs]]", "Threshold Time", seconds, "Running",
                      "Threshold Volume", COUNT(global.bytes), "", "Write Immediate",
                      global.is_immediate, "", "Buffered Rows", buffered, "", "Flushed Rows",
                      flushed, "");
    TRY(reply_rows(command, command_keep(command, value), "Threshold|Value|Streamer", err));
    if (!json_array_size(scoped)) return ST_OK;
    buffer_puts(command->out, "\n");
    return reply_rows(command, scoped, scoped_headings, err);
}

#define DBMS_AND_TABLE(stream) \
    (stream)->name, strcspn((stream)->name, "."), strchr((stream)->name, '.') + 1
#define LOADS "DBMS|Table|Files|Immediate|Timestamp|Elapsed_time"
#define INSERTS "DBMS|Table|First insert|Last insert|Batch inserts|Immediate inserts|DBMS Seconds"
#define ERRORS "Type|Counter|Timestamp|Elapsed time|Dbms name|Table name|Last error text"

static json_t *files_row(const Stream *stream, uint64_t files, uint64_t immediate, int64_t last,
                         int64_t now) {
    if (!files) return NULL;
    return json_pack("[s%sIIoo]", DBMS_AND_TABLE(stream), COUNT(files), COUNT(immediate),
                     json_moment(last), json_duration(now - last, false));
}

static json_t *loads_row(const Stream *stream, int64_t now) {
    return files_row(stream, stream->total.loads, stream->immediate_rows, stream->last_load, now);
}

static json_t *sql_row(const Stream *stream, int64_t now) {
    return files_row(stream, stream->total_sql.loads, 0, stream->last_sql, now);
}

static json_t *inserts_row(const Stream *stream, int64_t now) {
    (void)now;
    if (!stream->total.loads) return NULL;
    uint64_t immediate = MIN(stream->immediate_rows, stream->total.rows);
    return json_pack("[s%sooIIf]", DBMS_AND_TABLE(stream), json_moment(stream->first_load),
                     json_moment(stream->last_load), COUNT(stream->total.rows - immediate),
                     COUNT(immediate),
                     hundredths((double)stream->total.micros / MICROS_PER_SECOND));
}

static json_t *errors_row(const Stream *stream, int64_t now) {
    if (!stream->total.errors) return NULL;
    return json_pack("[sIoos%ss]", "JSON", COUNT(stream->total.errors),
                     json_moment(stream->last_failure),
                     json_duration(now - stream->last_failure, false), DBMS_AND_TABLE(stream),
                     string_text(stream->failure));
}

Status get_operator_inserts(Command *command, Error *err) {
    return reply_rows(command, list_streams(command, inserts_row), INSERTS, err);
}

Status get_operator(Command *command, Error *err) {
    static const struct {
        const char *title, *headings;
        StreamRow *describe;
    } parts[] = {{"JSON", LOADS, loads_row},
                 {"SQL", LOADS, sql_row},
                 {"INSERTS", INSERTS, inserts_row},
                 {"ERROR", ERRORS, errors_row}};
    json_t *whole = command_keep(command, json_object());
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        json_t *rows = list_streams(command, parts[i].describe);
        if (reply_wants_json(command)) {
            if (json_object_set(whole, parts[i].title,
                                rows_as_objects(command, rows, parts[i].headings)))
                return error_nomem(err);
            continue;
        }
        buffer_printf(command->out, "%sStats: OPERATOR %s\n", i ? "\n" : "", parts[i].title);
        TRY(reply_rows(command, rows, parts[i].headings, err));
    }
    return reply_wants_json(command) ? reply_json_value(command, whole, err) : ST_OK;
}

Status get_operator_summary(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    LoadTally sum = {0};
    int64_t now = micros_now();
    pthread_mutex_lock(&ingest->lock);
    for (const Stream *stream = ingest->first_stream; stream; stream = stream->next) {
        sum.rows += stream->total.rows;
        sum.errors += stream->total.errors;
        sum.micros += stream->total.micros;
    }
    uint64_t new_rows = sum.rows - ingest->summarised_rows;
    json_t *rows = json_pack(
        "[[osoooIIIIf]]", node_name(ingest), ingest->options.threads ? "Active" : "Stopped",
        json_duration(now - ingest->started, false), json_duration(sum.micros, false),
        json_duration(now - ingest->summarised_at, false), COUNT(new_rows), COUNT(sum.rows),
        COUNT(sum.errors - ingest->summarised_errors), COUNT(sum.errors),
        hundredths((double)new_rows * MICROS_PER_SECOND /
                   (double)MAX(now - ingest->summarised_at, 1)));
    ingest->summarised_rows = sum.rows;
    ingest->summarised_errors = sum.errors;
    ingest->summarised_at = now;
    pthread_mutex_unlock(&ingest->lock);
    return reply_rows(command, command_keep(command, rows),
                      "Node name|Status|Operational time|Processing time|Elapsed time|New "
                      "rows|Total rows|New errors|Total errors|Avg. rows/sec",
                      err);
}

/* Takes the details, which are NULL if it does not run. */
static void add_process(Command *command, json_t *rows, const char *name, json_t *details) {
    reply_add(command, rows,
              json_pack("[sso]", name, details ? "Running" : "Not declared",
                        details ? details : json_string("")));
}

static json_t *counted(size_t count, const char *what) {
    return count ? json_sprintf("%s: %zu", what, count) : NULL;
}

Status get_processes(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    json_t *rows = command_keep(command, json_array()),
           *whole = command_keep(command, json_object());
    pthread_mutex_lock(&ingest->commanding);
    pthread_mutex_lock(&ingest->lock);
    size_t threads = ingest->options.threads, helpers = ingest->helper_count;
    pthread_mutex_unlock(&ingest->lock);
    const char *port = json_object_iter_key(json_object_iter(ingest->ports));
    add_process(command, rows, "REST",
                ingest->lake ? json_sprintf("Listening on: %s%s%s", ingest->host.address,
                                            port ? " and " : "", port ? port : "")
                             : NULL);
    add_process(command, rows, "Operator", counted(ingest->lake ? threads : 1, "Threads"));
    add_process(command, rows, "Streamer",
                ingest->lake ? json_string("Loads buffers by age") : NULL);
    add_process(command, rows, "Scheduler", counted(json_object_size(ingest->tasks), "Tasks"));
    add_process(command, rows, "MQTT", counted(subscriptions_count(ingest, FEED_MQTT), "Clients"));
    add_process(command, rows, "Kafka Consumer",
                counted(subscriptions_count(ingest, FEED_KAFKA), "Consumers"));
    add_process(command, rows, "MSG Broker", broker_details(ingest));
    add_process(command, rows, "Helpers", counted(helpers, "Processes"));
    pthread_mutex_unlock(&ingest->commanding);
    if (!reply_wants_json(command)) return reply_rows(command, rows, "Process|Status|Details", err);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        json_object_set_new(whole, string_text(json_array_get(row, 0)),
                            json_pack("{sO sO}", "Status", json_array_get(row, 1), "Details",
                                      json_array_get(row, 2)));
    }
    return reply_json_value(command, whole, err);
}

Status reply_log(Command *command, const json_t *log, const char *headings, Error *err) {
    pthread_mutex_lock(&command->ingest->lock);
    json_t *rows = command_keep(command, json_deep_copy(log));
    pthread_mutex_unlock(&command->ingest->lock);
    return reply_rows(command, rows, headings, err);
}

Status get_error_log(Command *command, Error *err) {
    return reply_log(command, command->ingest->errors, "ID|Count|Thread|Time|Type|Text", err);
}

Status reset_error_log(Command *command, Error *err) {
    (void)err;
    pthread_mutex_lock(&command->ingest->lock);
    json_array_clear(command->ingest->errors);
    pthread_mutex_unlock(&command->ingest->lock);
    return ST_OK;
}

static json_t *tally_row(const char *name, LoadTally tally) {
    return json_pack("[soIII]", name, json_duration(tally.micros, true), COUNT(tally.rows),
                     COUNT(tally.errors), COUNT(tally.loads));
}

/* Rows go from JSON straight into their table, so AnyLog's two ways name the same loads. */
Status get_dynamic_stats(Command *command, Error *err) {
    const char *name = option_text(command, command->options, "name", "operator.json");
    if (!words_have("operator.json operator.jql operator.jsql operator.sql", name))
        option_fail(command, "name", "operator.json, operator.jql or operator.sql");
    json_t *rows = command_keep(command, json_array());
    LoadTally sum = {0};
    pthread_mutex_lock(&command->ingest->lock);
    for (const Stream *stream = command->ingest->first_stream; stream; stream = stream->next) {
        LoadTally own = strcasecmp(name, "operator.sql") ? stream->recent : stream->recent_sql;
        if (own.loads || own.errors) reply_add(command, rows, tally_row(stream->name, own));
        sum = (LoadTally){sum.loads + own.loads, sum.rows + own.rows, sum.errors + own.errors,
                          sum.micros + own.micros};
    }
    pthread_mutex_unlock(&command->ingest->lock);
    reply_add(command, rows, tally_row("Total", sum));
    return reply_rows(command, rows, "Table|HH:MM:SS.f|events|errors|files", err);
}

Status reset_dynamic_stats(Command *command, Error *err) {
    (void)err;
    pthread_mutex_lock(&command->ingest->lock);
    for (Stream *stream = command->ingest->first_stream; stream; stream = stream->next)
        stream->recent = stream->recent_sql = (LoadTally){0};
    pthread_mutex_unlock(&command->ingest->lock);
    return ST_OK;
}

/* How long `sql` commands took, and the latest of them. */
#include "base/json.h"
#include "format/text/number.h"
#include "ingest/sql.h"

enum { KEPT_QUERIES = 500, KEPT_BYTES = 4096 };
enum { JOB_ID, JOB_TIME, JOB_STATUS, JOB_ROWS, JOB_DATABASE, JOB_COMMAND, JOB_QUERY };

static json_t *shortened(const char *text) {
    size_t size = strnlen(text, KEPT_BYTES);
    while ((text[size] & 0xC0) == 0x80) size--;
    return json_stringn(text, size);
}

static void keep_latest(json_t *list, json_t *item) {
    if (json_array_size(list) == KEPT_QUERIES) json_array_remove(list, 0);
    json_array_append_new(list, item);
}

void profile_query(const Sql *sql, Status outcome, size_t rows, int64_t micros) {
    Ingest *ingest = sql->command->ingest;
    pthread_mutex_lock(&ingest->lock);
    json_int_t id = (json_int_t)++ingest->query_count;
    ingest->query_times[MIN(MAX(micros, 0) / MICROS_PER_SECOND, QUERY_SECONDS - 1)]++;
    keep_latest(ingest->last_queries, json_pack("[IosIsoo]", id, json_duration(micros, true),
                                                outcome ? "Error"
                                                : rows  ? "Completed"
                                                        : "Empty Set",
                                                (json_int_t)rows, sql->database,
                                                shortened(sql->given), shortened(sql->rewritten)));
    if (ingest->logged_query_micros >= 0 && micros >= ingest->logged_query_micros)
        keep_latest(ingest->query_log,
                    json_pack("[Iooso]", id, json_moment(micros_now()), json_duration(micros, true),
                              sql->database, shortened(sql->given)));
    pthread_mutex_unlock(&ingest->lock);
}

Status get_queries_time(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    json_t *rows = command_keep(command, json_array());
    json_int_t total = 0;
    pthread_mutex_lock(&ingest->lock);
    for (int i = 0; i < QUERY_SECONDS; i++) {
        bool is_last = i == QUERY_SECONDS - 1;
        total += (json_int_t)ingest->query_times[i];
        reply_add(command, rows,
                  json_pack("[oI]",
                            json_sprintf("%s %d sec.", is_last ? "Over" : "Up to", i + !is_last),
                            (json_int_t)ingest->query_times[i]));
    }
    reply_add(command, rows, json_pack("[sI]", "Total queries", total));
    reply_add(command, rows,
              json_pack("[so]", "Time interval",
                        json_duration(micros_now() - ingest->query_timer_start, false)));
    pthread_mutex_unlock(&ingest->lock);
    return reply_rows(command, rows, "Run Time|Queries", err);
}

Status reset_query_timer(Command *command, Error *err) {
    (void)err;
    pthread_mutex_lock(&command->ingest->lock);
    memset(command->ingest->query_times, 0, sizeof command->ingest->query_times);
    command->ingest->query_timer_start = micros_now();
    pthread_mutex_unlock(&command->ingest->lock);
    return ST_OK;
}

Status set_query_log(Command *command, Error *err) {
    const char *how = command->subject;
    int64_t count = strcasecmp(how, "off") ? 0 : -1;
    TimeUnit unit = UNIT_SECOND;
    if (!words_have("on off", how) && (!span_starts_with(span_of(how), "profile ") ||
                                       !parse_period(how + strlen("profile "), &count, &unit)))
        return error_set(err, ST_INVALID, "expected set query log on, off or profile N seconds");
    pthread_mutex_lock(&command->ingest->lock);
    command->ingest->logged_query_micros = count * unit_seconds[unit] * MICROS_PER_SECOND;
    pthread_mutex_unlock(&command->ingest->lock);
    return command_remember(command, "query log", "", err);
}

Status get_query_log(Command *command, Error *err) {
    return reply_log(command, command->ingest->query_log, "ID|Time|Run Time|DBMS|Text", err);
}

Status reset_query_log(Command *command, Error *err) {
    (void)err;
    pthread_mutex_lock(&command->ingest->lock);
    json_array_clear(command->ingest->query_log);
    pthread_mutex_unlock(&command->ingest->lock);
    return ST_OK;
}

/* The subject is a job's number, `all`, or nothing for the latest. `fields` ends with -1. */
static Status reply_jobs(Command *command, const int *fields, const char *headings, Error *err) {
    Ingest *ingest = command->ingest;
    json_t *rows = command_keep(command, json_array());
    bool wants_all = !strcasecmp(command->subject, "all");
    uint64_t id = 0;
    if (*command->subject && !wants_all && !span_to_unsigned(span_of(command->subject), &id))
        return error_set(err, ST_INVALID, "expected a job's number, or all");
    pthread_mutex_lock(&ingest->lock);
    for (size_t i = 0; i < json_array_size(ingest->last_queries); i++) {
        const json_t *job = json_array_get(ingest->last_queries, i);
        if (!wants_all && (uint64_t)json_integer_value(json_array_get(job, JOB_ID)) !=
                              (*command->subject ? id : ingest->query_count))
            continue;
        json_t *row = json_array();
        for (const int *field = fields; *field >= 0; field++)
            reply_add(command, row, json_shallow(json_array_get(job, (size_t)*field)));
        reply_add(command, rows, row);
    }
    pthread_mutex_unlock(&ingest->lock);
    return reply_rows(command, rows, headings, err);
}

Status query_status(Command *command, Error *err) {
    return reply_jobs(command,
                      (const int[]){JOB_ID, JOB_TIME, JOB_STATUS, JOB_ROWS, JOB_COMMAND, -1},
                      "Job|Run Time|Status|Rows|Command", err);
}

Status query_explain(Command *command, Error *err) {
    return reply_jobs(command, (const int[]){JOB_ID, JOB_DATABASE, JOB_COMMAND, JOB_QUERY, -1},
                      "Job ID|Remote DBMS|Source Command|Remote Query", err);
}

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/folder.h"
#include "base/log.h"
#include "ingest/command.h"
#include "ingest/receipts.h"
#include "ingest/subscription.h"

enum { KEPT_ERRORS = 250 };

Ingest *ingest_create(void) {
    Ingest *ingest = malloc(sizeof *ingest);
    if (!ingest) return NULL;
    int64_t now = micros_now();
    *ingest = (Ingest){.started = now,
                       .summarised_at = now,
                       .query_timer_start = now,
                       .logged_query_micros = -1,
                       .commanding = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
                       .subscriptions_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .due = PTHREAD_COND_INITIALIZER,
                       .loaded = PTHREAD_COND_INITIALIZER,
                       .stopping = PTHREAD_COND_INITIALIZER,
                       .options = DEFAULT_OPERATOR,
                       .streams_end = &ingest->first_stream,
                       .due_end = &ingest->first_due,
                       .remembered = json_object(),
                       .variables = json_object(),
                       .partitions = json_object(),
                       .tasks = json_object(),
                       .ports = json_object(),
                       .policies = json_object(),
                       .thresholds = json_object(),
                       .aggregation_options = json_object(),
                       .errors = json_array(),
                       .query_log = json_array(),
                       .last_queries = json_array()};
    return ingest;
}

bool ingest_pause(Ingest *ingest, int milliseconds) {
    int64_t end = clock_steady() + milliseconds * (NANOS_PER_SECOND / 1000);
    struct timespec until = {end / NANOS_PER_SECOND, end % NANOS_PER_SECOND};
    pthread_mutex_lock(&ingest->lock);
    if (!ingest->is_stopping)
        pthread_cond_clockwait(&ingest->stopping, &ingest->lock, CLOCK_MONOTONIC, &until);
    pthread_mutex_unlock(&ingest->lock);
    return !ingest->is_stopping;
}

Folders ingest_folders(Ingest *ingest) {
    pthread_mutex_lock(&ingest->lock);
    Folders folders = ingest->folders;
    pthread_mutex_unlock(&ingest->lock);
    return folders;
}

void ingest_log_error(Ingest *ingest, const char *thread, const char *format, ...) {
    enum { REPEATS = 1, TEXT = 5 };
    Error said;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(said.text, sizeof said.text, format, arguments);
    va_end(arguments);
    json_t *text = json_from_bytes(said.text), *errors = ingest->errors;
    pthread_mutex_lock(&ingest->lock);
    size_t place = 0;
    while (place < json_array_size(errors) &&
           !json_equal(json_array_get(json_array_get(errors, place), TEXT), text))
        place++;
    json_int_t repeats = json_integer_value(json_array_get(json_array_get(errors, place), REPEATS));
    if (repeats || place == KEPT_ERRORS) json_array_remove(errors, repeats ? place : 0);
    json_array_append_new(errors,
                          json_pack("[IIsoso]", (json_int_t)++ingest->error_count, repeats + 1,
                                    thread, json_moment(micros_now()), "Error", text));
    pthread_mutex_unlock(&ingest->lock);
    if (!repeats) log_write(LOG_ERROR, "%s", said.text);
}

Status ingest_set_aside(Ingest *ingest, const char *stem, Span text, const char *reason,
                        Error *err) {
    char name[NAME_MAX + 1];
    const char *folder = ingest_folders(ingest).error;
    snprintf(name, sizeof name, "%s." REFUSED_MARK ".json", stem);
    TRY(reason_store(folder, name, reason, err));
    TRY(file_store(folder, name, text, err));
    ingest_log_error(ingest, "Operator", "%s is in the error folder: %s", name, reason);
    return ST_OK;
}

Status table_name(const char *database, const char *table, char out[TABLE_NAME_ROOM], Error *err) {
    if (!*database || !*table)
        return error_set(err, ST_INVALID, "%s is missing", *database ? "table" : "dbms");
    TRY_IN(name_normalize(span_of(database), out, err), err, "dbms");
    if (words_have("public system information_schema beacon", out))
        return error_set(err, ST_INVALID, "dbms: the name '%s' is reserved", out);
    char *end = stpcpy(out + strlen(out), ".");
    TRY_IN(name_normalize(span_of(table), end, err), err, "table");
    return strcmp(end, "pharos_loaded")
               ? ST_OK
               : error_set(err, ST_INVALID, "table: the name '%s' is reserved", end);
}

static Status deliver(void *context, const JournalEntry *entry, Error *err) {
    Ingest *ingest = context;
    if (entry->origin.size && *entry->origin.at == ORIGIN_FILE)
        TRY(watch_settle(entry->origin.at + 1, err));
    if (entry->origin.size && *entry->origin.at == ORIGIN_SUBSCRIPTION)
        TRY(receipts_add(ingest, span_skip(entry->origin, 1), err));
    return stream_add(ingest, entry, err);
}

static Status load_for_query(const Intake *intake, const char *table, Error *err) {
    Ingest *ingest = (Ingest *)intake;
    streams_count_waiting(ingest, 1);
    Status st = table ? streams_load(ingest, table, err) : streams_create_tables(ingest, err);
    streams_count_waiting(ingest, -1);
    return st;
}

static Status command_for_relay(const Intake *intake, const char *text, Buffer *out, Error *err) {
    return command_run((Ingest *)intake, FROM_CONSOLE, text, out, err);
}

static Status make_folder(Ingest *ingest, const char *name, const char *variable, const char **out,
                          Error *err) {
    if (!(*out = arena_printf(&ingest->arena, "%s/%s", ingest->lake->ingest, name)))
        return error_nomem(err);
    TRY_IN(folder_make(*out, err), err, "%s", *out);
    return json_object_set_new(ingest->variables, variable, json_from_bytes(*out))
               ? error_nomem(err)
               : ST_OK;
}

static Status open_journal(Ingest *ingest, Error *err) {
    Folders *folders = &ingest->folders;
    const char *journal;
    TRY(make_folder(ingest, "watch", "watch_dir", &folders->watch, err));
    TRY(make_folder(ingest, "archive", "archive_dir", &folders->archive, err));
    TRY(make_folder(ingest, "error", "err_dir", &folders->error, err));
    TRY(make_folder(ingest, "journal", "prep_dir", &journal, err));
    TRY(receipts_load(ingest, err));
    Journal *opened;
    Status st = journal_open(journal, ingest->lake->settings->ingest_backlog_mb << 20, deliver,
                             receipts_save, ingest, &opened, err);
    ingest->journal = opened;
    return st;
}

static Status mark_unloaded(Ingest *ingest, bool is_unloaded, Error *err) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" UNLOADED_MARK, ingest->lake->ingest);
    bool failed = is_unloaded ? mknod(path, S_IFREG | 0644, 0) && errno != EEXIST : unlink(path);
    return failed ? error_at(err, path) : ST_OK;
}

/* Nothing is loaded until the settings say where each database lies. */
static Status start(Ingest *ingest, Error *err) {
    Lake *lake = ingest->lake;
    if (!(ingest->embedded = database_create(&driver_embedded, lake, NULL)))
        return error_nomem(err);
    TRY(open_journal(ingest, err));
    TRY(mark_unloaded(ingest, true, err));
    TRY(state_restore(ingest, err));
    if (!(ingest->has_streamer = !pthread_create(&ingest->streamer, NULL, streamer_run, ingest)))
        return error_nomem(err);
    TRY(operator_adjust(ingest, err));
    lake->intake = &ingest->intake;
    if (lake->settings->startup_script)
        TRY(script_run(ingest, lake->settings->startup_script, NULL, err));
    ingest->has_watcher = !pthread_create(&ingest->watcher, NULL, watcher_run, ingest);
    return ingest->has_watcher ? ST_OK : error_nomem(err);
}

Status ingest_start(Lake *lake, const IngestHost *host, Ingest **out, Error *err) {
    Ingest *ingest = *out = ingest_create();
    if (!ingest) return error_nomem(err);
    ingest->intake = (Intake){load_for_query, command_for_relay};
    ingest->lake = lake;
    ingest->host = *host;
    return start(ingest, err);
}

static void stop_threads(Ingest *ingest) {
    pthread_mutex_lock(&ingest->lock);
    ingest->is_stopping = true;
    pthread_cond_broadcast(&ingest->due);
    pthread_cond_broadcast(&ingest->stopping);
    pthread_mutex_unlock(&ingest->lock);
    if (ingest->has_watcher) pthread_join(ingest->watcher, NULL);
    if (ingest->has_streamer) pthread_join(ingest->streamer, NULL);
    subscriptions_stop(ingest);
    broker_stop(ingest);
    for (size_t i = 0; i < ingest->operator_count; i++)
        pthread_join(ingest->operators[i].thread, NULL);
}

/* So that `pharos query` sees every row while no server runs. */
static Status load_the_rest(Ingest *ingest, Error *err) {
    TRY(streams_load(ingest, NULL, err));
    TRY(mark_unloaded(ingest, false, err));
    return ingest->first_stream ? state_save(ingest, err) : ST_OK;
}

void ingest_stop(Ingest *ingest) {
    if (!ingest) return;
    if (ingest->lake) lake_end_intake(ingest->lake);
    stop_threads(ingest);
    Error err;
    if (ingest->has_streamer && load_the_rest(ingest, &err)) log_write(LOG_WARN, "%s", err.text);
    helpers_stop(ingest);
    journal_close(ingest->journal);
    for (Database *database; (database = ingest->databases); database_destroy(database))
        ingest->databases = database->next;
    database_destroy(ingest->embedded);
    aggregations_free(ingest);
    for (Stream *stream = ingest->first_stream; stream; stream = stream->next) {
        buffer_free(&stream->pending);
        json_decref(stream->failure);
    }
    json_t *owned[] = {
        ingest->remembered, ingest->variables,    ingest->partitions,          ingest->tasks,
        ingest->ports,      ingest->thresholds,   ingest->aggregation_options, ingest->errors,
        ingest->query_log,  ingest->last_queries, ingest->options.tables,      ingest->policies};
    for (size_t i = 0; i < COUNT_OF(owned); i++) json_decref(owned[i]);
    for (size_t i = 0; i < PROFILED_TARGETS; i++) json_decref(ingest->profiles[i]);
    buffer_free(&ingest->spare);
    map_free(&ingest->streams);
    map_free(&ingest->connected);
    map_free(&ingest->receipts);
    arena_free(&ingest->arena);
    free(ingest);
}

static Status load_rules(Ingest *ingest, const Caller *caller, Rules *rules, Parcel *parcel,
                         Error *err) {
    if (caller->kind != CALLER_READER) return ST_OK;
    parcel->rules = rules;
    return rules_load(ingest->lake->catalog, caller->name, rules, err);
}

static Status finish_request(Parcel *parcel, Rules *rules, Profiled target, int64_t began,
                             Status st, Error *err) {
    began = profiler_step(parcel->ingest, target, "check rows", began);
    if (!st) {
        st = parcel_commit(parcel, (Span){0}, err);
        profiler_step(parcel->ingest, target, "write journal", began);
    }
    parcel_free(parcel);
    rules_free(rules);
    return st;
}

Status ingest_put(Ingest *ingest, const Caller *caller, RowsLabel *label, bool is_streaming,
                  Span text, Error *err) {
    Parcel parcel = {ingest, .sending = is_streaming ? SENT_STREAMING : SENT_AS_FILE};
    Rules rules = {0};
    int64_t began = clock_steady();
    Status st = load_rules(ingest, caller, &rules, &parcel, err);
    if (!st) st = parcel_add_labelled(&parcel, label, text, err);
    if (!st && !is_streaming) st = tsd_info_add(&parcel, label, text, err);
    return finish_request(&parcel, &rules, PROFILED_PUT, began, st, err);
}

Status ingest_post(Ingest *ingest, const Caller *caller, const char *topic, Span text, Error *err) {
    Parcel parcel = {.ingest = ingest};
    Rules rules = {0};
    int64_t began = clock_steady();
    Status st = load_rules(ingest, caller, &rules, &parcel, err);
    if (!st) st = subscriptions_map_post(&parcel, topic, text, err);
    return finish_request(&parcel, &rules, PROFILED_POST, began, st, err);
}

Status ingest_admit(Ingest *ingest, const Caller *caller, Error *err) {
    if (caller->kind != CALLER_READER) return ST_OK;
    Rules rules;
    Status st = rules_load(ingest->lake->catalog, caller->name, &rules, err);
    bool inserts = false;
    for (size_t i = 0; i < json_array_size(rules.grants); i++)
        inserts |= json_has(json_array_get(rules.grants, i), "privilege", "INSERT");
    rules_free(&rules);
    return st || inserts
               ? st
               : error_set(err, ST_DENIED, "permission denied: you have no grant of INSERT");
}

/* Rolling aggregation, by the time at which rows arrive. A table's declarations, or else its
 * database's, are {columns: {name: declaration}, source, derived, encoding, tolerance}, each member
 * looked up by itself. A declaration is [intervals, micros, time column, target dbms, target
 * table]. Declarations are replaced and never changed, so a request may hold them outside the lock.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "format/text/number.h"
#include "ingest/command.h"
#include "ingest/parcel.h"
#include "ingest/summary.h"

enum { MOST_INTERVALS = 10000 };

typedef struct {
    json_int_t intervals, micros;
    const char *time_column, *target_database, *target_table;
} Declaration;

typedef struct {
    int64_t number; /* since 1970 */
    Stretch run;
} Window;

/* The latest windows of one column of one table. */
typedef struct Aggregation {
    struct Aggregation *next;
    char table[TABLE_NAME_ROOM], column[LONGEST_NAME + 1], target[TABLE_NAME_ROOM];
    int64_t micros;
    size_t count;
    Window windows[];
} Aggregation;

/* What one request adds to a window. */
typedef struct {
    const char *table, *column, *target;
    json_int_t intervals, micros;
    Window window;
} Reading;

static json_t *option_of(const Ingest *ingest, const char *table, const char *key) {
    json_t *own = json_object_get(json_object_get(ingest->aggregation_options, table), key);
    return own ? own
               : json_object_get(
                     json_object_getn(ingest->aggregation_options, table, strcspn(table, ".")),
                     key);
}

static Status find_target(Parcel *parcel, const char *table, const char *column,
                          const Declaration *declared, Span *out, Error *err) {
    const char *dot = strchr(table, '.');
    const char *database = *declared->target_database
                               ? declared->target_database
                               : arena_strndup(&parcel->arena, table, (size_t)(dot - table));
    const char *name = *declared->target_table
                           ? declared->target_table
                           : arena_printf(&parcel->arena, "%s_%s", dot + 1, column);
    char *target = arena_alloc(&parcel->arena, TABLE_NAME_ROOM, 1);
    if (!database || !name || !target) return error_nomem(err);
    TRY_IN(table_name(database, name, target, err), err, "the aggregation's target");
    *out = span_of(target);
    return ST_OK;
}

/* `recipe` is NULL unless summaries are stored. */
static Status add_column(Parcel *parcel, const JournalEntry *rows, const char *column,
                         json_t *declaration, const Recipe *recipe, Buffer *runs, Error *err) {
    Declaration declared;
    JournalEntry summary = {.kind = ENTRY_SUMMARY};
    if (json_unpack(declaration, "[IIsss]", &declared.intervals, &declared.micros,
                    &declared.time_column, &declared.target_database, &declared.target_table))
        return error_nomem(err);
    runs->size = 0;
    TRY(stretches_extract(rows->text, declared.time_column, column, rows->arrived,
                          !recipe || recipe->encoding == ENCODING_BOUNDS, runs, err));
    if (!runs->size) return ST_OK;
    TRY(find_target(parcel, rows->table.at, column, &declared, &summary.table, err));
    Reading reading = {rows->table.at,   arena_strdup(&parcel->arena, column),
                       summary.table.at, declared.intervals,
                       declared.micros,  {.number = rows->arrived / declared.micros}};
    for (size_t i = 0; i < runs->size / sizeof(Stretch); i++)
        stretch_merge(&reading.window.run, (const Stretch *)runs->data + i);
    buffer_append(&parcel->readings, &reading, sizeof reading);
    if (!reading.column || parcel->readings.failed) return error_nomem(err);
    if (!recipe) return ST_OK;
    summary.arrived = (reading.window.number + 1) * declared.micros;
    summary.shape = parcel_keep(parcel, recipe, sizeof *recipe);
    summary.text = parcel_keep(parcel, runs->data, runs->size);
    buffer_append(&parcel->entries, &summary, sizeof summary);
    return summary.shape.at && summary.text.at ? ST_OK : error_nomem(err);
}

Status aggregations_add(Parcel *parcel, JournalEntry *rows, Error *err) {
    Ingest *ingest = parcel->ingest;
    const char *table = rows->table.at, *column;
    pthread_mutex_lock(&ingest->lock);
    json_t *columns = json_incref(option_of(ingest, table, "columns")), *declaration;
    const Stream *stream = map_get(&ingest->streams, table, rows->table.size);
    bool is_target =
        stream && stream->pending.size &&
        ((const Pending *)(stream->pending.data + stream->pending.size))[-1].kind == ENTRY_SUMMARY;
    bool derives = false;
    Recipe recipe = {0};
    if (json_object_size(columns)) {
        derives = json_is_true(option_of(ingest, table, "derived"));
        recipe = (Recipe){json_integer_value(option_of(ingest, table, "encoding")),
                          json_real_value(option_of(ingest, table, "tolerance"))};
        if (json_is_false(option_of(ingest, table, "source"))) rows->kind = ENTRY_ARCHIVE_ONLY;
    }
    pthread_mutex_unlock(&ingest->lock);
    /* Its rows would wait behind a window that is still open. */
    Status st =
        is_target ? error_set(err, ST_INVALID,
                              "%s is the target of an aggregation, and takes no other rows", table)
                  : ST_OK;
    Buffer runs = {0};
    json_object_foreach(columns, column, declaration) if (!st) st =
        add_column(parcel, rows, column, declaration, derives ? &recipe : NULL, &runs, err);
    buffer_free(&runs);
    json_decref(columns);
    return st;
}

static Aggregation *find_or_make(Ingest *ingest, const Reading *reading) {
    Aggregation **link = &ingest->aggregations;
    while (*link &&
           (strcmp((*link)->table, reading->table) || strcmp((*link)->column, reading->column)))
        link = &(*link)->next;
    if (*link ||
        !(*link = calloc(1, sizeof(Aggregation) + (size_t)reading->intervals * sizeof(Window))))
        return *link;
    Aggregation *made = *link;
    snprintf(made->table, sizeof made->table, "%s", reading->table);
    snprintf(made->column, sizeof made->column, "%s", reading->column);
    snprintf(made->target, sizeof made->target, "%s", reading->target);
    made->micros = reading->micros;
    made->count = (size_t)reading->intervals;
    return made;
}

void aggregations_count(const Parcel *parcel) {
    const Reading *readings = (const Reading *)parcel->readings.data;
    for (size_t i = 0; i < parcel->readings.size / sizeof *readings; i++) {
        Aggregation *aggregation = find_or_make(parcel->ingest, &readings[i]);
        if (!aggregation || aggregation->micros != readings[i].micros) continue;
        Window added = readings[i].window,
               *window = &aggregation->windows[(size_t)added.number % aggregation->count];
        if (window->number < added.number) *window = (Window){.number = added.number};
        if (window->number == added.number) stretch_merge(&window->run, &added.run);
    }
}

static bool is_within(const Aggregation *aggregation, const char *scope, const char *column) {
    size_t length = strlen(scope);
    bool has_table =
        !length || (!strncmp(aggregation->table, scope, length) &&
                    (!aggregation->table[length] || aggregation->table[length] == '.'));
    return has_table && (!*column || !strcmp(aggregation->column, column));
}

static void drop_windows(Ingest *ingest, const char *scope, const char *column) {
    for (Aggregation **link = &ingest->aggregations, *found; (found = *link);) {
        if (is_within(found, scope, column)) {
            *link = found->next;
            free(found);
        } else {
            link = &found->next;
        }
    }
}

void aggregations_free(Ingest *ingest) {
    drop_windows(ingest, "", "");
}

/* With the lock held. Takes the members. */
static Status set_options(Ingest *ingest, const char *scope, json_t *members, Error *err) {
    if (!json_object_get(ingest->aggregation_options, scope))
        json_object_set_new(ingest->aggregation_options, scope, json_object());
    return json_object_update_new(json_object_get(ingest->aggregation_options, scope), members)
               ? error_nomem(err)
               : ST_OK;
}

static const char *required_scope(Command *command) {
    option_text(command, command->options, "dbms", NULL);
    return option_scope(command);
}

/* Takes the declaration, or with NULL removes it. */
static Status declare(Command *command, const char *scope, const char *column, json_t *declaration,
                      Error *err) {
    Ingest *ingest = command->ingest;
    const char *key = arena_printf(&command->arena, "%s %s", scope, column);
    pthread_mutex_lock(&ingest->lock);
    json_t *old = json_object_get(json_object_get(ingest->aggregation_options, scope), "columns"),
           *columns = old ? json_copy(old) : json_object();
    Status st = ST_OK;
    if (!json_equal(json_object_get(old, column), declaration)) drop_windows(ingest, scope, column);
    if (!declaration && json_object_del(columns, column))
        st = error_set(err, ST_NOT_FOUND, "%s has no aggregation of %s", scope, column);
    if (!key || (declaration && json_object_set_new(columns, column, declaration)))
        st = error_nomem(err);
    json_t *members = json_pack("{so}", "columns", columns);
    if (st) json_decref(members);
    if (!st) st = set_options(ingest, scope, members, err);
    if (!st) st = state_note(command, "aggregation", key, declaration ? command->text : NULL, err);
    pthread_mutex_unlock(&ingest->lock);
    return st;
}

Status set_aggregation(Command *command, Error *err) {
    const char *scope = required_scope(command),
               *column = option_name(command, "value_column", "value"),
               *time_column = option_name(command, "time_column", "timestamp");
    const char *target_database = option_name(command, "target_dbms", ""),
               *target_table = option_name(command, "target_table", "");
    json_int_t intervals = (json_int_t)option_number(command, "intervals", 10, 1, MOST_INTERVALS),
               micros = option_micros(command, "time", 60 * MICROS_PER_SECOND);
    if (!micros) option_fail(command, "time", "a duration of a second or more");
    if (!strcmp(column, time_column))
        option_fail(command, "value_column", "another column than time_column");
    if (*target_table && !strchr(scope, '.'))
        option_fail(command, "target_table", "a table as well, since each needs its own");
    TRY(command->status);
    /* As in AnyLog, summaries do not mix with the rows that they come from. */
    bool collides =
        *target_table && !strcmp(target_table, strchr(scope, '.') + 1) &&
        (!*target_database || span_is((Span){scope, strcspn(scope, ".")}, target_database));
    return declare(command, scope, column,
                   json_pack("[IIsss+]", intervals, micros, time_column, target_database,
                             collides ? "agg_" : "", target_table),
                   err);
}

Status reset_aggregations(Command *command, Error *err) {
    const char *scope = required_scope(command),
               *column = option_name(command, "value_column", "value");
    TRY(command->status);
    return declare(command, scope, column, NULL, err);
}

static Status set_and_remember(Command *command, const char *kind, json_t *members, Error *err) {
    const char *scope = required_scope(command);
    if (!command_keep(command, members)) return error_nomem(err);
    TRY(command->status);
    pthread_mutex_lock(&command->ingest->lock);
    Status st = set_options(command->ingest, scope, json_incref(members), err);
    pthread_mutex_unlock(&command->ingest->lock);
    return st ? st : command_remember(command, kind, scope, err);
}

Status set_aggregation_ingest(Command *command, Error *err) {
    json_t *members =
        json_pack("{sb sb}", "source", option_switch(command, command->options, "source", true),
                  "derived", option_switch(command, command->options, "derived", false));
    return set_and_remember(command, "aggregation ingest", members, err);
}

Status set_aggregation_encoding(Command *command, Error *err) {
    const char *encoding = option_text(command, command->options, "encoding", NULL);
    double tolerance = 0;
    if (!words_have("none bounds arle", encoding))
        option_fail(command, "encoding", "none, bounds or arle");
    if (!span_to_number(span_of(option_text(command, command->options, "tolerance", "0")), '.',
                        &tolerance) ||
        tolerance < 0 || tolerance > 100) {
        option_fail(command, "tolerance", "a percentage from 0 to 100");
        tolerance = 0;
    }
    json_t *members = json_pack("{si sf}", "encoding",
                                strcasecmp(encoding, "arle") ? ENCODING_BOUNDS : ENCODING_ARLE,
                                "tolerance", tolerance);
    return set_and_remember(command, "aggregation encoding", members, err);
}

static json_t *figure(double value, bool rounds) {
    return isfinite(value)
               ? json_real(rounds && fabs(value) < 1e15 ? round(value * 1000) / 1000 : value)
               : json_null();
}

static void add_windows(Command *command, const Aggregation *aggregation, bool rounds,
                        json_t *rows) {
    const char *table = aggregation->table, *target = aggregation->target;
    int64_t now = micros_now() / aggregation->micros;
    for (int64_t age = (int64_t)aggregation->count - 1; age >= 0; age--) {
        const Window *window = &aggregation->windows[(size_t)(now - age) % aggregation->count];
        const Stretch *run = &window->run;
        if (window->number != now - age || !run->count) continue;
        reply_add(
            command, rows,
            json_pack("[s%s%sssIooIooo]", table, strcspn(table, "."), target, strcspn(target, "."),
                      strchr(table, '.') + 1, strchr(target, '.') + 1, aggregation->column,
                      (json_int_t)aggregation->count - age,
                      json_duration(window->number * aggregation->micros %
                                        (SECONDS_PER_DAY * MICROS_PER_SECOND),
                                    false),
                      figure((double)run->count * MICROS_PER_SECOND / (double)aggregation->micros,
                             rounds),
                      (json_int_t)run->count, figure(run->least, rounds),
                      figure(run->greatest, rounds),
                      figure(run->sum / (double)run->count, rounds)));
    }
}

Status get_aggregations(Command *command, Error *err) {
    static const char *const functions[] = {"count", "min", "max", "avg"}; /* the last columns */
    const char *scope = option_scope(command), *column = option_name(command, "value_column", ""),
               *function = option_text(command, command->options, "function", "");
    bool rounds = option_switch(command, command->options, "round", true);
    json_t *rows = command_keep(command, json_array());
    TRY(command->status);
    pthread_mutex_lock(&command->ingest->lock);
    for (const Aggregation *aggregation = command->ingest->aggregations; aggregation;
         aggregation = aggregation->next)
        if (is_within(aggregation, scope, column)) add_windows(command, aggregation, rounds, rows);
    pthread_mutex_unlock(&command->ingest->lock);
    if (!*function)
        return reply_rows(command, rows,
                          "DBMS|Target DBMS|Table|Target Table|Value "
                          "Column|interval|H:M:S|Events/sec|Count|Min|Max|Avg",
                          err);
    const json_t *latest = json_array_get(rows, json_array_size(rows) - 1);
    for (size_t i = 0; strchr(scope, '.') && i < COUNT_OF(functions); i++)
        if (!strcasecmp(function, functions[i]))
            return reply_json_value(
                command,
                latest ? json_array_get(latest, json_array_size(latest) - COUNT_OF(functions) + i)
                       : json_null(),
                err);
    return error_set(err, ST_INVALID, "function: expected min, max, avg or count, and a table");
}

Status get_aggregation_configs(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    json_t *rows = command_keep(command, json_array()), *options, *declared;
    const char *scope, *column;
    pthread_mutex_lock(&ingest->lock);
    json_object_foreach(ingest->aggregation_options, scope, options)
        json_object_foreach(json_object_get(options, "columns"), column, declared) reply_add(
            command, rows,
            json_pack("[ssOOobbsf]", scope, column, json_array_get(declared, 2),
                      json_array_get(declared, 0),
                      json_duration(json_integer_value(json_array_get(declared, 1)), false),
                      !json_is_false(option_of(ingest, scope, "source")),
                      json_is_true(option_of(ingest, scope, "derived")),
                      json_integer_value(option_of(ingest, scope, "encoding")) == ENCODING_ARLE
                          ? "arle"
                          : "bounds",
                      json_real_value(option_of(ingest, scope, "tolerance"))));
    pthread_mutex_unlock(&ingest->lock);
    return reply_rows(
        command, rows,
        "Scope|Value Column|Time Column|Intervals|Time|Source|Derived|Encoding|Tolerance", err);
}

/* The commands that declare aggregations, and show their windows. */
#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "format/text/number.h"
#include "ingest/aggregation.h"
#include "ingest/sql.h"

enum { MOST_INTERVALS = 10000 };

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
           *columns = old ? json_shallow(old) : json_object();
    Status st = ST_OK;
    if (!json_equal(json_object_get(old, column), declaration))
        aggregations_drop(ingest, scope, column);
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

/* Takes the members. */
static Status set_and_remember(Command *command, const char *kind, const char *scope,
                               json_t *members, Error *err) {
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
    return set_and_remember(command, "aggregation ingest", required_scope(command), members, err);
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
    return set_and_remember(command, "aggregation encoding", required_scope(command), members, err);
}

Status set_aggregation_thresholds(Command *command, Error *err) {
    json_t *limits = command_keep(command, json_object());
    for (Figure figure = 0; figure < FIGURES; figure++) {
        const char *name = figure_names[figure],
                   *text = option_text(command, command->options, name, "");
        double limit;
        if (*text && (!span_to_number(span_of(text), '.', &limit) ||
                      json_object_set_new(limits, name, json_real(limit))))
            option_fail(command, name, "a number");
    }
    const char *key =
        arena_printf(&command->arena, "limits %s", option_name(command, "column", "value"));
    return set_and_remember(command, key, required_scope(command), json_pack("{sO}", key, limits),
                            err);
}

/* A summary is written as its window closes, which meets any interval. */
Status set_aggregation_frequency(Command *command, Error *err) {
    const char *frequency = option_text(command, command->options, "frequency", NULL);
    if (!words_have("continuous time none", frequency))
        option_fail(command, "frequency", "continuous, time or none");
    option_micros(command, "interval", 0);
    return set_and_remember(command, "aggregation frequency", option_scope(command),
                            json_pack("{sb}", "is_paused", !strcasecmp(frequency, "none")), err);
}

/* A window that holds rows, copied so that it can be shown without the lock. */
typedef struct {
    const char *table, *column, *target;
    int64_t micros, interval; /* the second is 1 for the oldest that is kept */
    Window window;
} Shown;

/* The names that `value_column` gives, as keys; none for all. */
static json_t *wanted_columns(Command *command) {
    const json_t *given = option_values(command, command->options, "value_column");
    json_t *names = command_keep(command, json_object());
    for (size_t i = 0; !command->status && i < json_array_size(given); i++) {
        const char *text = string_text(json_array_get(given, i));
        char name[LONGEST_NAME + 1];
        if (!strcmp(text, "*")) return NULL;
        command->status = name_normalize(span_of(text), name, command->err);
        if (!command->status && json_object_set(names, name, json_true()))
            command->status = error_nomem(command->err);
    }
    return names;
}

/* In the command's arena. */
static Shown *list_windows(Command *command, size_t *count) {
    const char *scope = option_scope(command);
    const json_t *columns = wanted_columns(command);
    Arena *arena = &command->arena;
    Buffer list = {0};
    pthread_mutex_lock(&command->ingest->lock);
    for (const Aggregation *from = command->ingest->aggregations; from; from = from->next) {
        if (!scope_holds(scope, from->table) ||
            (json_object_size(columns) && !json_object_get(columns, from->column)))
            continue;
        Shown shown = {arena_strdup(arena, from->table), arena_strdup(arena, from->column),
                       arena_strdup(arena, from->target), .micros = from->micros};
        list.failed |= !shown.table || !shown.column || !shown.target;
        int64_t kept = (int64_t)from->count, before = micros_now() / from->micros - kept;
        for (shown.interval = 1; shown.interval <= kept; shown.interval++) {
            shown.window = from->windows[(size_t)(before + shown.interval) % from->count];
            if (shown.window.number == before + shown.interval && shown.window.run.count)
                buffer_append(&list, &shown, sizeof shown);
        }
    }
    pthread_mutex_unlock(&command->ingest->lock);
    Shown *windows = list.size && !list.failed ? arena_copy(arena, list.data, list.size) : NULL;
    if (!windows && (list.size || list.failed)) command->status = error_nomem(command->err);
    *count = windows ? list.size / sizeof *windows : 0;
    buffer_free(&list);
    return windows;
}

static json_t *number_cell(Command *command, double value) {
    bool rounds = option_switch(command, command->options, "round", true) && fabs(value) < 1e15;
    return isfinite(value) ? json_real(rounds ? round(value * 1000) / 1000 : value) : json_null();
}

static json_t *figure_cell(Command *command, const Shown *shown, Figure figure) {
    return figure == FIGURE_COUNT ? json_integer(shown->window.run.count)
                                  : number_cell(command, figure_of(&shown->window.run, figure));
}

static Figure figure_named(Command *command, Span name) {
    for (Figure figure = 0; figure < FIGURES; figure++)
        if (span_is(name, figure_names[figure])) return figure;
    option_fail(command, "function", "min, max, avg or count");
    return FIGURE_COUNT;
}

static json_t *window_row(Command *command, const Shown *shown) {
    const char *table = shown->table, *target = shown->target;
    int64_t start = shown->window.number * shown->micros % (SECONDS_PER_DAY * MICROS_PER_SECOND);
    double rate = (double)shown->window.run.count * MICROS_PER_SECOND / (double)shown->micros;
    json_t *row = json_pack("[s%s%sssIoo]", table, strcspn(table, "."), target,
                            strcspn(target, "."), strchr(table, '.') + 1, strchr(target, '.') + 1,
                            shown->column, (json_int_t)shown->interval, json_duration(start, false),
                            number_cell(command, rate));
    for (Figure figure = 0; figure < FIGURES; figure++)
        reply_add(command, row, figure_cell(command, shown, figure));
    return row;
}

Status get_aggregations(Command *command, Error *err) {
    size_t count;
    const Shown *windows = list_windows(command, &count);
    const char *function = option_text(command, command->options, "function", "");
    if (*function) {
        Figure figure = figure_named(command, span_of(function));
        if (!strchr(option_scope(command), '.'))
            option_fail(command, "function", "a table as well");
        json_t *latest = count ? figure_cell(command, &windows[count - 1], figure) : json_null();
        command_keep(command, latest);
        TRY(command->status);
        return reply_json_value(command, latest, err);
    }
    json_t *rows = command_keep(command, json_array());
    for (size_t i = 0; i < count; i++) reply_add(command, rows, window_row(command, &windows[i]));
    return reply_rows(command, rows,
                      "DBMS|Target DBMS|Table|Target Table|Value "
                      "Column|interval|H:M:S|Events/sec|Count|Min|Max|Avg",
                      err);
}

static int compare_times(const void *a, const void *b) {
    int64_t first = ((const Shown *)a)->window.run.earliest,
            second = ((const Shown *)b)->window.run.earliest;
    return (first > second) - (first < second);
}

/* Sets the casts of each figure that `function` asks for, and leaves the others NULL. */
static void read_functions(Command *command, json_t *casts[FIGURES]) {
    const json_t *functions = option_values(command, command->options, "function");
    for (Figure figure = 0; figure < FIGURES; figure++)
        casts[figure] = json_array_size(functions) ? NULL : command_keep(command, json_array());
    for (size_t i = 0; i < json_array_size(functions); i++) {
        json_t *own = command_keep(command, json_array());
        Span alias, name = split_casts(command, span_of(string_text(json_array_get(functions, i))),
                                       own, &alias);
        if (span_trim(alias).size) option_fail(command, "function", "no alias");
        casts[figure_named(command, name)] = own;
    }
}

/* A figure that is cast is not rounded first. */
static json_t *timed_row(Command *command, const Shown *shown, json_t *const casts[FIGURES]) {
    char earliest[TIME_ROOM], latest[TIME_ROOM];
    const Stretch *run = &shown->window.run;
    json_t *row = json_pack("[ssss]", shown->table, shown->column,
                            time_text(run->earliest, earliest), time_text(run->latest, latest));
    for (Figure figure = 0; figure < FIGURES; figure++) {
        double value = figure_of(run, figure);
        bool is_exact = json_array_size(casts[figure]) && figure != FIGURE_COUNT && isfinite(value);
        if (casts[figure])
            reply_add(command, row,
                      is_exact ? json_real(value) : figure_cell(command, shown, figure));
    }
    return row;
}

/* `limit` keeps the latest. */
Status get_aggregation_by_time(Command *command, Error *err) {
    size_t count;
    Shown *windows = list_windows(command, &count);
    if (count) qsort(windows, count, sizeof *windows, compare_times);
    size_t limit = option_number(command, "limit", 0, 0, INT32_MAX);
    Sql sql = {command, .zone = option_text(command, command->options, "timezone", "utc"),
               .casts = command_keep(command, json_pack("[[][][][]]"))};
    json_t *casts[FIGURES], *rows = command_keep(command, json_array());
    read_functions(command, casts);
    char headings[128] = "Table|Value Column|timestamp|end_interval", *end = strchr(headings, '\0');
    for (Figure figure = 0; figure < FIGURES; figure++) {
        if (!casts[figure]) continue;
        end = stpcpy(stpcpy(end, "|"), figure_names[figure]);
        reply_add(command, sql.casts, json_incref(casts[figure]));
    }
    reply_add(command, rows,
              json_incref(sql.casts)); /* in the place of the names, for their count */
    for (size_t i = limit && limit < count ? count - limit : 0; i < count; i++)
        reply_add(command, rows, timed_row(command, &windows[i], casts));
    TRY(command->status);
    TRY(command_open_query(command, &sql.query, err));
    TRY(casts_apply(&sql, rows, err));
    json_array_remove(rows, 0);
    return reply_rows(command, rows, headings, err);
}

static json_t *config_row(const Ingest *ingest, const char *scope, const char *column,
                          const json_t *declared) {
    bool is_arle =
        json_integer_value(aggregation_option(ingest, scope, "encoding")) == ENCODING_ARLE;
    return json_pack(
        "[ssOOobbsf]", scope, column, json_array_get(declared, 2), json_array_get(declared, 0),
        json_duration(json_integer_value(json_array_get(declared, 1)), false),
        !json_is_false(aggregation_option(ingest, scope, "source")),
        json_is_true(aggregation_option(ingest, scope, "derived")), is_arle ? "arle" : "bounds",
        json_real_value(aggregation_option(ingest, scope, "tolerance")));
}

Status get_aggregation_configs(Command *command, Error *err) {
    Ingest *ingest = command->ingest;
    json_t *rows = command_keep(command, json_array()), *options, *declared;
    const char *asked = option_scope(command), *scope, *column;
    pthread_mutex_lock(&ingest->lock);
    json_object_foreach(ingest->aggregation_options, scope, options) {
        if (!scope_holds(asked, scope) && !scope_holds(scope, asked)) continue;
        json_object_foreach(json_object_get(options, "columns"), column, declared)
            reply_add(command, rows, config_row(ingest, scope, column, declared));
    }
    pthread_mutex_unlock(&ingest->lock);
    return reply_rows(
        command, rows,
        "Scope|Value Column|Time Column|Intervals|Time|Source|Derived|Encoding|Tolerance", err);
}

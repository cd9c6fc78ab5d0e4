#include "ingest/aggregation.h"

#include <stdio.h>
#include <stdlib.h>

#include "ingest/parcel.h"

typedef struct {
    json_int_t intervals, micros;
    const char *time_column, *target_database, *target_table;
} Declaration;

/* What one request adds to a window. */
typedef struct {
    const char *table, *column, *target;
    json_int_t intervals, micros;
    Window window;
} Reading;

const char *const figure_names[FIGURES] = {"count", "min", "max", "avg"};

double figure_of(const Stretch *run, Figure figure) {
    const double figures[FIGURES] = {(double)run->count, run->least, run->greatest,
                                     run->sum / (double)run->count};
    return figures[figure];
}

json_t *aggregation_option(const Ingest *ingest, const char *table, const char *key) {
    const size_t scopes[] = {strlen(table), strcspn(table, "."), 0};
    json_t *found = NULL;
    for (size_t i = 0; !found && i < COUNT_OF(scopes); i++)
        found =
            json_object_get(json_object_getn(ingest->aggregation_options, table, scopes[i]), key);
    return found;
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
    json_t *columns = json_incref(aggregation_option(ingest, table, "columns")), *declaration;
    const Stream *stream = map_get(&ingest->streams, table, rows->table.size);
    bool is_target =
        stream && stream->pending.size &&
        ((const Pending *)(stream->pending.data + stream->pending.size))[-1].kind == ENTRY_SUMMARY;
    bool derives = false;
    Recipe recipe = {0};
    if (json_object_size(columns)) {
        derives = json_is_true(aggregation_option(ingest, table, "derived")) &&
                  !json_is_true(aggregation_option(ingest, table, "is_paused"));
        recipe = (Recipe){json_integer_value(aggregation_option(ingest, table, "encoding")),
                          json_real_value(aggregation_option(ingest, table, "tolerance"))};
        if (json_is_false(aggregation_option(ingest, table, "source")))
            rows->kind = ENTRY_ARCHIVE_ONLY;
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

/* Gives a bit for each limit that the window has passed only now. */
static unsigned add_reading(Ingest *ingest, const Reading *reading) {
    Aggregation *aggregation = find_or_make(ingest, reading);
    if (!aggregation || aggregation->micros != reading->micros) return 0;
    Window added = reading->window,
           *window = &aggregation->windows[(size_t)added.number % aggregation->count];
    if (window->number < added.number) *window = (Window){.number = added.number};
    if (window->number != added.number) return 0;
    stretch_merge(&window->run, &added.run);

    char key[sizeof "limits " + LONGEST_NAME];
    snprintf(key, sizeof key, "limits %s", reading->column);
    const json_t *limits = aggregation_option(ingest, reading->table, key);
    unsigned before = window->passed_limits;
    for (Figure figure = 0; limits && figure < FIGURES; figure++) {
        const json_t *limit = json_object_get(limits, figure_names[figure]);
        double excess = figure_of(&window->run, figure) - json_real_value(limit);
        if (limit && (figure == FIGURE_MIN ? excess < 0 : excess > 0))
            window->passed_limits |= 1U << figure;
    }
    return window->passed_limits & ~before;
}

void aggregations_count(const Parcel *parcel) {
    Ingest *ingest = parcel->ingest;
    const Reading *readings = (const Reading *)parcel->readings.data;
    for (size_t i = 0; i < parcel->readings.size / sizeof *readings; i++) {
        pthread_mutex_lock(&ingest->lock);
        unsigned passed = add_reading(ingest, &readings[i]);
        pthread_mutex_unlock(&ingest->lock);
        for (Figure figure = 0; figure < FIGURES; figure++)
            if (passed & 1U << figure)
                ingest_log_error(ingest, "Aggregation", "%s: %s(%s) has passed its threshold",
                                 readings[i].table, figure_names[figure], readings[i].column);
    }
}

bool scope_holds(const char *scope, const char *name) {
    size_t length = strlen(scope);
    return !length || (!strncmp(name, scope, length) && (!name[length] || name[length] == '.'));
}

void aggregations_drop(Ingest *ingest, const char *scope, const char *column) {
    for (Aggregation **link = &ingest->aggregations, *found; (found = *link);) {
        if (scope_holds(scope, found->table) && (!*column || !strcmp(found->column, column))) {
            *link = found->next;
            free(found);
        } else {
            link = &found->next;
        }
    }
}

void aggregations_free(Ingest *ingest) {
    aggregations_drop(ingest, "", "");
}

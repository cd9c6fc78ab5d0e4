/* libpharos: include/pharos.h on top of query/query.h. */
#include "pharos.h"
#include "base/json.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "library/schema.h"
#include "query/output/output.h"
#include "wire/arrow_stream.h"

enum { UNIT_VERSION = 1 };

struct Pharos {
    atomic_size_t holders; /* the caller, and each query */
    Settings settings;
    Lake *lake;
    Arena arena;
};

struct PharosQuery {
    atomic_size_t holders; /* the caller, and the stream */
    Pharos *pharos;
    Query *query;
    const char *sql;
    bool is_used;
    Result *result;
    const Attributes *attributes;
    json_t *unit;
    Buffer units, skipped;
    Status failure; /* of the stream; it sticks */
    Error err;
    Arena arena;
};

static int report(Status status, const Error *err, PharosError *error) {
    _Static_assert(sizeof error->message == sizeof err->text, "a message must fit");
    if (status) memcpy(error->message, err->text, strlen(err->text) + 1);
    return (int)status;
}

/* ---- Roots ---- */

static Status load_settings(Pharos *pharos, const char *const *pairs, Error *err) {
    size_t count = 0;
    while (settings_table[count].field) count++;
    const char **overrides = ARENA_NEW(&pharos->arena, const char *, count);
    if (!overrides) return error_nomem(err);
    for (; pairs && *pairs; pairs += 2) {
        size_t row = 0;
        while (row < count && strcmp(settings_table[row].field, *pairs) != 0 &&
               strcasecmp(settings_table[row].variable, *pairs) != 0)
            row++;
        if (row == count) return error_set(err, ST_INVALID, "no setting is named '%s'", *pairs);
        if (!pairs[1]) return error_set(err, ST_INVALID, "the setting %s has no value", *pairs);
        if (!(overrides[row] = arena_strdup(&pharos->arena, pairs[1]))) return error_nomem(err);
    }
    return settings_load_with(overrides, &pharos->settings, err);
}

int pharos_open(const char *root, const char *const *settings, Pharos **out, PharosError *error) {
    Error err;
    Pharos *pharos = *out = calloc(1, sizeof *pharos);
    if (!pharos) return report(error_nomem(&err), &err, error);
    pharos->holders = 1;
    LakeOptions options = {&pharos->settings, arena_strdup(&pharos->arena, root), false};
    Status st = options.datasets ? load_settings(pharos, settings, &err) : error_nomem(&err);
    if (!st) st = lake_open(&options, &pharos->lake, &err);
    if (st) pharos_close(pharos);
    *out = st ? NULL : pharos;
    return report(st, &err, error);
}

void pharos_close(Pharos *pharos) {
    if (!pharos || --pharos->holders) return;
    lake_close(pharos->lake);
    arena_free(&pharos->arena);
    free(pharos);
}

/* ---- Queries ---- */

int pharos_query(Pharos *pharos, const char *sql, PharosQuery **out, PharosError *error) {
    Error err;
    PharosQuery *query = *out = calloc(1, sizeof *query);
    if (!query) return report(error_nomem(&err), &err, error);
    *query = (PharosQuery){.holders = 1, .pharos = pharos};
    pharos->holders++;
    Status st =
        (query->sql = arena_strdup(&query->arena, sql))
            ? query_create(pharos->lake, &(Caller){.kind = CALLER_LOCAL}, &query->query, &err)
            : error_nomem(&err);
    if (st) pharos_query_close(query);
    *out = st ? NULL : query;
    return report(st, &err, error);
}

const char *pharos_skipped(PharosQuery *query) {
    query->skipped.size = 0;
    session_skipped(query_session(query->query), &query->skipped);
    return buffer_text(&query->skipped);
}

void pharos_cancel(PharosQuery *query) {
    query_cancel(query->query);
}

void pharos_query_close(PharosQuery *query) {
    if (!query || --query->holders) return;
    query_close(query->query);
    pharos_close(query->pharos);
    json_decref(query->unit);
    buffer_free(&query->units);
    buffer_free(&query->skipped);
    arena_free(&query->arena);
    free(query);
}

static Status use(PharosQuery *query, Error *err) {
    if (query->is_used) return error_set(err, ST_INVALID, "the query has been started already");
    query->is_used = true;
    return ST_OK;
}

/* ---- Streams ---- */

static int get_schema(ArrowArrayStream *stream, ArrowSchema *out) {
    static const ArrowSchema no_columns = {.format = "+s"};
    PharosQuery *query = stream->private_data;
    const ArrowSchema *schema = query->result ? result_schema(query->result) : &no_columns;
    if (schema_export(schema, query->attributes, out)) return 0;
    query->failure = error_nomem(&query->err);
    return ENOMEM;
}

static int get_next(ArrowArrayStream *stream, ArrowArray *out) {
    PharosQuery *query = stream->private_data;
    *out = (ArrowArray){0};
    if (query->result && !query->failure)
        query->failure = result_next(query->result, out, &query->err);
    return query->failure ? EINVAL : 0;
}

static const char *get_last_error(ArrowArrayStream *stream) {
    return ((PharosQuery *)stream->private_data)->err.text;
}

static void release_stream(ArrowArrayStream *stream) {
    pharos_query_close(stream->private_data);
    stream->release = NULL;
}

static int export_stream(PharosQuery *query, Status status, const Error *err, ArrowArrayStream *out,
                         PharosError *error) {
    if (status) return report(status, err, error);
    query->holders++;
    *out = (ArrowArrayStream){get_schema, get_next, get_last_error, release_stream, query};
    return 0;
}

int pharos_stream(PharosQuery *query, ArrowArrayStream *out, PharosError *error) {
    Error err;
    Status st = use(query, &err);
    if (!st) st = query_start(query->query, query->sql, &query->result, &err);
    return export_stream(query, st, &err, out, error);
}

static Status describe(PharosQuery *query, Error *err) {
    TRY(use(query, err));
    size_t count = 0;
    const Attributes *attributes;
    TRY(output_attributes(query->query, query->sql, &query->arena, &attributes, &count, err));
    TRY(query_describe(query->query, query->sql, &query->result, err));
    if (query->result && count == (size_t)result_schema(query->result)->n_children)
        query->attributes = attributes;
    return ST_OK;
}

int pharos_describe(PharosQuery *query, ArrowArrayStream *out, PharosError *error) {
    Error err;
    return export_stream(query, describe(query, &err), &err, out, error);
}

/* ---- Work units ---- */

static Status write_units(const json_t *units, Buffer *out, Error *err) {
    for (size_t i = 0; i < json_array_size(units); i++) {
        char *text = json_compact(json_array_get(units, i));
        if (!text) return error_set(err, ST_UNSUPPORTED, "a file's name is not UTF-8");
        buffer_printf(out, "%d %s\n", UNIT_VERSION, text);
        free(text);
    }
    return buffer_status(out, err);
}

int pharos_units(PharosQuery *query, uint64_t rows, const char **out, PharosError *error) {
    Error err;
    Buffer sql = {0};
    json_t *units = NULL;
    Status st = rows ? use(query, &err) : error_set(&err, ST_INVALID, "a unit needs some rows");
    if (!st) st = query_translate(query->query, query->sql, &sql, &err);
    if (!st)
        st = session_list_units(query_session(query->query), buffer_text(&sql), rows, &units, &err);
    if (!st) st = write_units(units, &query->units, &err);
    *out = buffer_text(&query->units);
    json_decref(units);
    buffer_free(&sql);
    return report(st, &err, error);
}

static Status start_unit(PharosQuery *query, const char *unit, Error *err) {
    TRY(use(query, err));
    char *rest;
    if (strtol(unit, &rest, 10) != UNIT_VERSION || !(query->unit = json_loads(rest, 0, NULL)))
        return error_set(err, ST_INVALID, "not a work unit of this version of Pharos");
    Session *session = query_session(query->query);
    session_set_unit(session, query->unit);
    TRY(query_start(query->query, query->sql, &query->result, err));
    if (json_object_size(query->unit) && !session_totals(session).files)
        return error_set(err, ST_INVALID, "the work unit is of another query");
    return ST_OK;
}

int pharos_stream_unit(PharosQuery *query, const char *unit, ArrowArrayStream *out,
                       PharosError *error) {
    Error err;
    return export_stream(query, start_unit(query, unit, &err), &err, out, error);
}

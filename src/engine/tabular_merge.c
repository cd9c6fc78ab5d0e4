/* The columns of several files, united by name and widened. */
#include <ctype.h>

#include "engine/tabular.h"
#include "engine/twins.h"
#include "wire/type_name.h"

typedef enum { FAMILY_OTHER, FAMILY_NUMBER, FAMILY_INSTANT, FAMILY_CLOCK, FAMILY_TEXT } Family;

/* Numbers stand at their Type, and the others in order of width. */
static const struct {
    duckdb_type id;
    Family family;
    const char *name;
} widening[] = {
    [TYPE_I8] = {DUCKDB_TYPE_TINYINT, FAMILY_NUMBER, "TINYINT"},
    [TYPE_U8] = {DUCKDB_TYPE_UTINYINT, FAMILY_NUMBER, "UTINYINT"},
    [TYPE_I16] = {DUCKDB_TYPE_SMALLINT, FAMILY_NUMBER, "SMALLINT"},
    [TYPE_U16] = {DUCKDB_TYPE_USMALLINT, FAMILY_NUMBER, "USMALLINT"},
    [TYPE_I32] = {DUCKDB_TYPE_INTEGER, FAMILY_NUMBER, "INTEGER"},
    [TYPE_U32] = {DUCKDB_TYPE_UINTEGER, FAMILY_NUMBER, "UINTEGER"},
    [TYPE_I64] = {DUCKDB_TYPE_BIGINT, FAMILY_NUMBER, "BIGINT"},
    [TYPE_U64] = {DUCKDB_TYPE_UBIGINT, FAMILY_NUMBER, "UBIGINT"},
    [TYPE_F32] = {DUCKDB_TYPE_FLOAT, FAMILY_NUMBER, "FLOAT"},
    [TYPE_F64] = {DUCKDB_TYPE_DOUBLE, FAMILY_NUMBER, "DOUBLE"},
    {DUCKDB_TYPE_DATE, FAMILY_INSTANT, "DATE"},
    {DUCKDB_TYPE_TIMESTAMP_S, FAMILY_INSTANT, "TIMESTAMP_S"},
    {DUCKDB_TYPE_TIMESTAMP_MS, FAMILY_INSTANT, "TIMESTAMP_MS"},
    {DUCKDB_TYPE_TIMESTAMP, FAMILY_INSTANT, "TIMESTAMP"},
    {DUCKDB_TYPE_TIMESTAMP_NS, FAMILY_INSTANT, "TIMESTAMP_NS"},
    {DUCKDB_TYPE_TIMESTAMP_TZ, FAMILY_INSTANT, "TIMESTAMPTZ"},
    {DUCKDB_TYPE_TIME, FAMILY_CLOCK, "TIME"},
    {DUCKDB_TYPE_TIME_NS, FAMILY_CLOCK, "TIME_NS"},
    {DUCKDB_TYPE_VARCHAR, FAMILY_TEXT, "VARCHAR"},
    {DUCKDB_TYPE_BOOLEAN, FAMILY_OTHER, NULL},
    {DUCKDB_TYPE_INVALID, FAMILY_OTHER, NULL},
};

enum { UNLISTED = COUNT_OF(widening) - 1 };

static size_t rank_of(duckdb_logical_type type) {
    size_t rank = 0;
    while (rank < UNLISTED && widening[rank].id != duckdb_get_type_id(type)) rank++;
    return rank;
}

const char *widened_type_name(duckdb_logical_type type) {
    return widening[rank_of(type)].name;
}

/* DUCKDB_TYPE_INVALID if nothing holds both. */
static duckdb_type widen(size_t a, size_t b, bool is_text) {
    Family first = widening[a].family, second = widening[b].family;
    if (a == UNLISTED || b == UNLISTED) return DUCKDB_TYPE_INVALID;
    if (first == second)
        return widening[first == FAMILY_NUMBER ? type_merge((Type)a, (Type)b) : MAX(a, b)].id;
    return is_text || first == FAMILY_TEXT || second == FAMILY_TEXT ? DUCKDB_TYPE_VARCHAR
                                                                    : DUCKDB_TYPE_INVALID;
}

static bool is_null_type(duckdb_logical_type type) {
    return duckdb_get_type_id(type) == DUCKDB_TYPE_SQLNULL;
}

duckdb_logical_type tabular_scanned_type(const TabularCall *call, const TabularColumn *column) {
    return call->format->is_text || is_null_type(column->type) ? call->columns[column->merged].type
                                                               : column->type;
}

const char *tabular_type_name(const TabularCall *call, duckdb_logical_type type, Arena *arena) {
    duckdb_connection connection;
    duckdb_arrow_options options;
    ArrowSchema schema = {0};
    Buffer text = {0};
    /* The session's own connection is busy binding, and geometry needs a transaction. */
    if (engine_connect(session_engine(call->session), &connection, &(Error){{0}})) return NULL;
    duckdb_connection_get_arrow_options(connection, &options);
    duckdb_error_data error =
        duckdb_to_arrow_schema(options, &type, (const char *[]){""}, 1, &schema);
    if (error)
        buffer_puts(&text, "Unknown");
    else
        arrow_type_name(schema.children[0], &text);
    const char *name = text.failed ? NULL : arena_strdup(arena, buffer_text(&text));
    if (!error) schema.release(&schema);
    duckdb_destroy_error_data(&error);
    duckdb_destroy_arrow_options(&options);
    duckdb_disconnect(&connection);
    buffer_free(&text);
    return name;
}

static Status keep_type(TabularCall *call, duckdb_logical_type type, duckdb_logical_type *out,
                        Error *err) {
    buffer_append(&call->types, &type, sizeof(duckdb_logical_type));
    if (call->types.failed) duckdb_destroy_logical_type(&type);
    *out = type;
    return type ? ST_OK : error_nomem(err);
}

Status shape_add(TabularCall *call, Shape *shape, const char *name, duckdb_logical_type type,
                 Error *err) {
    TRY(keep_type(call, type, &type, err));
    name = *name ? arena_strdup(&call->arena, name)
                 : arena_printf(&call->arena, "column%zu", shape->count);
    shape->columns = arena_grow(&call->arena, shape->columns, shape->count, sizeof(TabularColumn));
    if (!name || !shape->columns) return error_nomem(err);
    shape->columns[shape->count++] =
        (TabularColumn){.name = name, .type = type, .cells = TYPE_COUNT};
    return ST_OK;
}

static Status merge_type(TabularCall *call, TabularColumn *merged, duckdb_logical_type type,
                         const char *path, Error *err) {
    if (is_null_type(type)) return ST_OK;
    if (is_null_type(merged->type)) {
        *merged = (TabularColumn){.name = merged->name, .type = type, .origin = path};
        return ST_OK;
    }
    size_t known = rank_of(merged->type), rank = rank_of(type);
    if (known == rank && rank != UNLISTED) return ST_OK;
    duckdb_type wider = widen(known, rank, call->format->is_text);
    if (wider) return keep_type(call, duckdb_create_logical_type(wider), &merged->type, err);
    const char *first = tabular_type_name(call, merged->type, &call->arena);
    const char *second = tabular_type_name(call, type, &call->arena);
    if (!first || !second) return error_nomem(err);
    if (duckdb_get_type_id(merged->type) == duckdb_get_type_id(type) && !strcmp(first, second))
        return ST_OK;
    return error_set(err, ST_INVALID, "Incompatible types for field '%s': %s in '%s' vs %s in '%s'",
                     merged->name, first, merged->origin, second, path);
}

typedef struct {
    TabularCall *call;
    Map twinned;       /* the folded names that one file spells in two ways */
    Map positions;     /* from a folded name to the first column that has it */
    Map exact, folded; /* the names of one shape */
    Arena arena;
} Merge;

static MapSlot *put_folded(Merge *merge, Map *map, const char *name) {
    char *folded = arena_strdup(&merge->arena, name);
    for (char *c = folded; c && *c; c++) *c = (char)tolower((unsigned char)*c);
    return folded ? map_put(map, NULL, folded, strlen(folded)) : NULL;
}

/* Gives a repeated name a number, and notes the names that differ only by case. */
static Status separate_names(Merge *merge, const Shape *shape, Error *err) {
    map_free(&merge->exact);
    map_free(&merge->folded);
    for (TabularColumn *column = shape->columns; column < shape->columns + shape->count; column++) {
        MapSlot *slot;
        while ((slot = map_put(&merge->exact, NULL, column->name, strlen(column->name))) &&
               slot->value) {
            TabularColumn *first = slot->value; /* `merged` counts its repeats until it is set */
            column->name =
                arena_printf(&merge->call->arena, "%s_%zu", first->name, ++first->merged);
            if (!column->name) return error_nomem(err);
        }
        if (!slot) return error_nomem(err);
        slot->value = column;
        if (!(slot = put_folded(merge, &merge->folded, column->name))) return error_nomem(err);
        if (slot->value && !(slot = put_folded(merge, &merge->twinned, column->name)))
            return error_nomem(err);
        slot->value = column;
    }
    return ST_OK;
}

static Status merge_column(Merge *merge, TabularColumn *column, const char *path, Error *err) {
    TabularCall *call = merge->call;
    MapSlot *slot = put_folded(merge, &merge->twinned, column->name);
    bool is_twin = (slot && slot->value) || twins_has_rival(call->session, column->name);
    const char *name = is_twin ? twin_name(column->name, &call->arena) : column->name;
    if (!slot || !name || !(slot = put_folded(merge, &merge->positions, name)))
        return error_nomem(err);
    if (slot->value) {
        column->merged = ((const TabularColumn *)slot->value)->merged;
        return merge_type(call, &call->columns[column->merged], column->type, path, err);
    }
    slot->value = column;
    column->merged = call->column_count;
    call->columns = arena_grow(&call->arena, call->columns, call->column_count, sizeof *column);
    if (!call->columns) return error_nomem(err);
    call->columns[call->column_count++] =
        (TabularColumn){.name = name, .type = column->type, .origin = path};
    return is_twin ? twins_offer(call->session, column->name, err) : ST_OK;
}

static Status merge_all(Merge *merge, const TabularFile *const *examples, size_t count,
                        Error *err) {
    TabularCall *call = merge->call;
    for (size_t i = 0; i < count; i++) TRY(separate_names(merge, examples[i]->shape, err));
    for (size_t i = 0; i < count; i++)
        for (size_t c = 0; c < examples[i]->shape->count; c++)
            TRY(merge_column(merge, &examples[i]->shape->columns[c], examples[i]->entry.path, err));
    for (TabularColumn *column = call->columns; column < call->columns + call->column_count;
         column++)
        if (is_null_type(column->type))
            TRY(keep_type(call, duckdb_create_logical_type(DUCKDB_TYPE_VARCHAR), &column->type,
                          err));
    return ST_OK;
}

Status tabular_merge(TabularCall *call, const TabularFile *const *examples, size_t count,
                     Error *err) {
    Merge merge = {.call = call};
    Status st = merge_all(&merge, examples, count, err);
    map_free(&merge.twinned);
    map_free(&merge.positions);
    map_free(&merge.exact);
    map_free(&merge.folded);
    arena_free(&merge.arena);
    return st;
}

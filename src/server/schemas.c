/* The routes that give columns. Each asks for no rows, so it sees what a query would. */
#include "engine/datasets.h"
#include "server/handlers.h"
#include "wire/arrow_type.h"

static json_t *describe_field(const ArrowSchema *field);

static json_t *describe_children(const ArrowSchema *parent) {
    json_t *fields = json_array();
    for (int64_t i = 0; i < parent->n_children; i++)
        json_push(&fields, describe_field(parent->children[i]));
    return fields;
}

/* As Arrow's Rust library serializes a type. */
static json_t *describe_type(const ArrowSchema *field) {
    static const char *const units[] = {"Second", "Millisecond", "Microsecond", "Nanosecond"};
    if (field->dictionary) return describe_type(field->dictionary);
    ArrowType type = arrow_type_parse(field->format);
    switch (type.tag) {
    case ARROW_TIMESTAMP:
        return json_pack("{s[ss?]}", "Timestamp", units[type.fields[0]],
                         *type.rest ? type.rest : NULL);
    case ARROW_TIME: return json_pack("{ss}", "Time64", units[type.fields[0]]);
    case ARROW_INTERVAL: return json_pack("{ss}", "Interval", "MonthDayNano");
    case ARROW_DECIMAL: return json_pack("{s[ii]}", "Decimal128", type.fields[0], type.fields[1]);
    case ARROW_LIST:
    case ARROW_LARGE_LIST: return json_pack("{so}", type.name, describe_field(*field->children));
    case ARROW_FIXED_LIST:
        return json_pack("{s[oi]}", type.name, describe_field(*field->children), type.width);
    case ARROW_MAP: return json_pack("{s[ob]}", type.name, describe_field(*field->children), false);
    case ARROW_STRUCT:
    case ARROW_UNION: return json_pack("{so}", type.name, describe_children(field));
    default: return json_string(type.name);
    }
}

static json_t *describe_field(const ArrowSchema *field) {
    return json_pack("{so so sb si sb s{}}", "name", json_from_bytes(field->name), "data_type",
                     describe_type(field), "nullable", (field->flags & ARROW_FLAG_NULLABLE) != 0,
                     "dict_id", 0, "dict_is_ordered", false, "metadata");
}

/* Takes `source`, which is what follows FROM. */
static Status find_fields(Request *request, Buffer *source, json_t **out, Error *err) {
    const char *sql =
        arena_printf(&request->arena, "SELECT * FROM %s LIMIT 0", buffer_text(source));
    bool is_whole = sql && !source->failed;
    buffer_free(source);
    if (!is_whole) return error_nomem(err);
    Result *result;
    TRY(query_start(request->query, sql, &result, err));
    return (*out = describe_children(result_schema(result))) ? ST_OK : error_nomem(err);
}

/* `names` are a catalog, a schema and a table, of which the first two may be NULL. */
static Status find_table_fields(Request *request, const char *const names[3], json_t **out,
                                Error *err) {
    Buffer source = {0};
    for (size_t i = 0; i < 3; i++) {
        if (!names[i] && !source.size) continue;
        buffer_quote(&source, '"', names[i] ? names[i] : "public");
        if (i < 2) buffer_puts(&source, ".");
    }
    Status st = find_fields(request, &source, out, err);
    /* A table whose files are missing says so; one that cannot be seen is like one that is absent.
     */
    if (st == ST_DENIED || (st == ST_NOT_FOUND && !table_kind(request, names[2])))
        return table_not_found(names[2], err);
    /* The engine has no table without columns, so the first default table shows a stand-in. */
    const char *kind = !st && json_find_named(*out, "empty") ? table_kind(request, names[2]) : NULL;
    if (kind && !strcmp(kind, "empty")) json_array_clear(*out);
    return st;
}

static Status find_default_fields(Request *request, json_t **out, Error *err) {
    const char *names[] = {NULL, NULL, request->server->settings->default_table};
    Status st = find_table_fields(request, names, out, err);
    if (st == ST_NOT_FOUND) *out = json_array();
    return st == ST_NOT_FOUND ? ST_OK : st;
}

/* beacon-py fails on a whole schema that has a list in it, as attributes of several values are. */
static Status reply_schema(Request *request, json_t *fields, Error *err) {
    for (size_t i = request_is_from_beacon_py(request) ? json_array_size(fields) : 0; i--;)
        if (json_object_get(json_object_get(json_array_get(fields, i), "data_type"), "List"))
            json_array_remove(fields, i);
    return reply_json(request, json_pack("{so s{}}", "fields", fields, "metadata"), err);
}

Status handle_table_schema(Request *request, Error *err) {
    const char *names[] = {request_parameter(request, "catalog"),
                           request_parameter(request, "schema"),
                           request_parameter(request, "table_name")};
    json_t *fields;
    TRY(find_table_fields(request, names, &fields, err));
    return reply_schema(request, fields, err);
}

Status handle_default_schema(Request *request, Error *err) {
    json_t *fields;
    TRY(find_default_fields(request, &fields, err));
    return reply_schema(request, fields, err);
}

Status handle_default_columns(Request *request, Error *err) {
    json_t *fields;
    TRY(find_default_fields(request, &fields, err));
    return reply_json(request, json_pluck(fields, "name"), err);
}

Status handle_dataset_schema(Request *request, Error *err) {
    const char *pattern = request_parameter(request, "file"), *reader;
    TRY(dataset_reader(query_access(request->query), pattern, &request->arena, &reader, err));
    if (!reader) return error_set(err, ST_NOT_FOUND, "%s: no dataset matches", pattern);
    Buffer source = {0};
    buffer_printf(&source, "%s(", reader);
    buffer_quote(&source, '\'', pattern);
    buffer_puts(&source, ")");
    json_t *fields;
    TRY(find_fields(request, &source, &fields, err));
    return reply_schema(request, fields, err);
}

/* One table whose files cannot be read must not hide the others, so it gets an `error`. */
static json_t *describe_table(Request *request, const char *name) {
    json_t *fields;
    Error err;
    if (find_table_fields(request, (const char *[]){NULL, NULL, name}, &fields, &err))
        return json_pack("{ss s[] so}", "table_name", name, "columns", "error",
                         json_from_bytes(err.text));
    return json_pack("{ss so}", "table_name", name, "columns", fields);
}

Status handle_tables_with_schema(Request *request, Error *err) {
    json_t *tables, *table;
    size_t index;
    TRY(public_tables(request, &tables, err));
    json_t *list = json_array();
    json_array_foreach(tables, index, table)
        json_push(&list, describe_table(request, json_text(table, "name")));
    json_decref(tables);
    return reply_json(request, list, err);
}

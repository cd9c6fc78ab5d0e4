#include "query/system.h"

#include <unistd.h>

#include "query/describe.h"

typedef Status Lister(Query *query, json_t **out, Error *err);
typedef Status Composer(Query *query, Buffer *out, Error *err);

/* `select` picks a table's columns from what a browse function lists. */
static Status select_listed(Query *query, Lister *list, const char *columns, const char *select,
                            Buffer *out, Error *err) {
    json_t *rows;
    TRY(list(query, &rows, err));
    buffer_printf(out, "SELECT %s FROM (", select);
    Status st = rows_query(columns, rows, out, err);
    buffer_puts(out, ")");
    json_decref(rows);
    return st;
}

static Status users(Query *query, Buffer *out, Error *err) {
    return select_listed(query, browse_users, "username,roles", "*", out, err);
}

static Status roles(Query *query, Buffer *out, Error *err) {
    return select_listed(query, browse_roles, "name,grants,denies",
                         "name AS role_name, grants, denies", out, err);
}

static Status tables(Query *query, Buffer *out, Error *err) {
    return select_listed(query, browse_tables, "catalog,schema,name,table_type",
                         "catalog AS table_catalog, schema AS table_schema, name AS table_name, "
                         "table_type",
                         out, err);
}

static Status schemata(Query *query, Buffer *out, Error *err) {
    return select_listed(query, browse_tables, "catalog,schema",
                         "DISTINCT catalog AS catalog_name, schema AS schema_name", out, err);
}

static Status views(Query *query, Buffer *out, Error *err) {
    json_t *records, *rows = query_keep(query, json_array());
    TRY(query_records(query, RECORD_TABLE, &records, err));
    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *table = json_array_get(records, i);
        if (json_object_get(table, "sql") &&
            json_array_append_new(rows, json_pack("{s:s,s:s,s:s,s:s}", "table_catalog", "beacon",
                                                  "table_schema", "public", "table_name",
                                                  json_text(table, "name"), "definition",
                                                  json_text(table, "sql"))))
            return error_nomem(err);
    }
    return rows_query("table_catalog,table_schema,table_name,definition", rows, out, err);
}

Status system_columns(Query *query, const char *schema, const char *name, json_t **out,
                      Error *err) {
    Buffer sql = {0}, translated = {0};
    buffer_puts(&sql, "SELECT * FROM ");
    buffer_quote(&sql, '"', schema);
    buffer_puts(&sql, ".");
    buffer_quote(&sql, '"', name);
    Status st = translate_query(query, buffer_text(&sql), &translated, NULL, err);
    if (!st) st = query_columns(query, buffer_text(&translated), out, err);
    for (size_t i = 0; !st && i < json_array_size(*out); i++)
        if (json_object_update_new(json_array_get(*out, i),
                                   json_pack("{s:s,s:s,s:s,s:I}", "table_catalog", "beacon",
                                             "table_schema", schema, "table_name", name,
                                             "ordinal_position", (json_int_t)i)))
            st = error_nomem(err);
    buffer_free(&sql);
    buffer_free(&translated);
    return st;
}

/* A table whose files are gone has no columns. */
static Status columns(Query *query, Buffer *out, Error *err) {
    json_t *records, *rows = query_keep(query, json_array());
    if (query->lists_columns)
        return error_set(err, ST_INVALID, "a view cannot list its own columns");
    TRY(browse_tables(query, &records, err));
    if (!query_keep(query, records)) return error_nomem(err);
    query->lists_columns = true;
    for (size_t i = 0; i < json_array_size(records); i++) {
        json_t *table = json_array_get(records, i), *own;
        const char *schema = json_text(table, "schema");
        if (!json_has(table, "kind", "empty") && !system_has_schema(schema) &&
            !system_columns(query, schema, json_text(table, "name"), &own, err))
            out->failed |= json_array_extend(rows, own) != 0;
    }
    query->lists_columns = false;
    return rows_query("table_catalog,table_schema,table_name,column_name,ordinal_position "
                      "UBIGINT,is_nullable,data_type",
                      rows, out, err);
}

/* The server appends a line for each query, and may be half-way through one. */
static Status query_metrics(Query *query, Buffer *out, Error *err) {
    static const char types[] =
        "{query_id: 'VARCHAR', username: 'VARCHAR', finished_at: 'TIMESTAMP', query: 'VARCHAR', "
        "input_rows: 'UBIGINT', input_bytes: 'UBIGINT', result_num_rows: 'UBIGINT', "
        "result_size_in_bytes: 'UBIGINT', execution_time_ms: 'UBIGINT', file_paths: 'VARCHAR', "
        "parsed_logical_plan: 'VARCHAR', optimized_logical_plan: 'VARCHAR', node_metrics: "
        "'VARCHAR'}";
    static const char *const files[] = {"query_metrics.old.jsonl", "query_metrics.jsonl"};
    buffer_printf(out, "SELECT unnest(from_json('null', to_json(%s))) WHERE false", types);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *path = arena_printf(&query->arena, "%s/%s", query->lake->tables, files[i]);
        if (!path) return error_nomem(err);
        if (access(path, R_OK)) continue;
        buffer_puts(out, " UNION ALL SELECT * FROM system.main.read_ndjson(");
        buffer_quote(out, '\'', path);
        buffer_printf(out, ", columns := %s, ignore_errors := true) WHERE query_id IS NOT NULL",
                      types);
    }
    return ST_OK;
}

static const struct SystemTable {
    const char *schema, *name;
    Composer *compose;
    const char *sql; /* or a fixed query */
} system_tables[] = {
    {"information_schema", "columns", .compose = columns},
    {"information_schema", "schemata", .compose = schemata},
    {"information_schema", "tables", .compose = tables},
    {"information_schema", "views", .compose = views},
    {"system", "file_stats", .sql = "FROM pharos_file_stats()"},
    {"system", "file_stats_segments",
     .sql = "SELECT segment, (row_number() OVER (ORDER BY segment))::UBIGINT AS seq, "
            "min(file_id) AS min_file_id, max(file_id) AS max_file_id, "
            "count(*)::UBIGINT AS num_files, max(column_count) AS num_columns "
            "FROM pharos_file_stats() WHERE segment IS NOT NULL GROUP BY segment"},
    {"system", "query_metrics", .compose = query_metrics},
    {"system", "roles", .compose = roles},
    {"system", "users", .compose = users},
};

bool system_has_schema(const char *schema) {
    return !strcmp(schema, "system") || !strcmp(schema, "information_schema");
}

Status system_query(Query *query, const char *schema, const char *name, Buffer *out, Error *err) {
    TRY(query_require_admin(query, schema, err));
    for (size_t i = 0; i < COUNT_OF(system_tables); i++) {
        const struct SystemTable *table = &system_tables[i];
        if (strcmp(table->schema, schema) != 0 || strcmp(table->name, name) != 0) continue;
        if (table->compose) return table->compose(query, out, err);
        buffer_puts(out, table->sql);
        return ST_OK;
    }
    return error_set(err, ST_NOT_FOUND, "table '%s.%s' not found", schema, name);
}

bool system_list(json_t *list) {
    for (size_t i = 0; i < COUNT_OF(system_tables); i++)
        if (json_array_append_new(list,
                                  json_pack("{s:s,s:s,s:s,s:s,s:s}", "catalog", "beacon", "schema",
                                            system_tables[i].schema, "name", system_tables[i].name,
                                            "table_type", "VIEW", "kind", "view")))
            return false;
    return true;
}

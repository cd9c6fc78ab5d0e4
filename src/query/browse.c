#include "query/permit.h"
#include "query/system.h"

static Status give(json_t *list, bool is_whole, json_t **out, Error *err) {
    *out = is_whole ? json_incref(list) : NULL;
    return *out ? ST_OK : error_nomem(err);
}

Status browse_tables(Query *query, json_t **out, Error *err) {
    json_t *records, *tables = query_keep(query, json_array());
    TRY(lake_load_pending(query->lake, NULL, err));
    TRY(query_records(query, RECORD_TABLE, &records, err));
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *table = json_array_get(records, i);
        const char *name = json_text(table, "name"), *kind = json_text(table, "kind");
        if (!rules_grant_table(&query->rules, name) || rules_deny_table(&query->rules, name))
            continue;
        const char *dot = strchr(name, '.');
        json_t *schema = dot ? json_stringn(name, (size_t)(dot - name)) : json_string("public");
        if (json_array_append_new(
                tables, json_pack("{s:s,s:o,s:s,s:s,s:s}", "catalog", "beacon", "schema", schema,
                                  "name", dot ? dot + 1 : name, "table_type",
                                  strcmp(kind, "view") ? "BASE TABLE" : "VIEW", "kind", kind)))
            return error_nomem(err);
    }
    return give(tables, query->caller.kind == CALLER_READER || system_list(tables), out, err);
}

/* One signature for each name. The last are known only to the dialect. */
static const char functions_sql[] =
    "SELECT function_name, min(to_json({function_name: function_name, description: "
    "coalesce(description, comment, ''), return_type: coalesce(return_type, 'ANY'), params: "
    "list_transform(coalesce(parameters, []), lambda name, i: {name: name, description: '', "
    "data_type: coalesce(parameter_types[i], 'ANY')})})::VARCHAR) FROM ("
    " SELECT function_name, description, comment, return_type, parameters, parameter_types"
    " FROM duckdb_functions() WHERE function_type LIKE 'table%' = $1::BOOLEAN"
    " AND function_type <> 'pragma' AND regexp_matches(function_name, '^[a-z]')"
    " UNION ALL BY NAME SELECT unnest(['arrow_cast', 'try_arrow_cast', 'coalesce', "
    "'coalesce_label',"
    " 'named_struct', 'make_array', 'regexp_like', 'to_char', 'date_format', 'var', "
    "'covar', 'approx_distinct', 'approx_median', 'approx_percentile_cont']) AS function_name"
    " WHERE NOT $1::BOOLEAN) GROUP BY ALL ORDER BY 1";

static Status list_functions(Query *query, bool of_tables, json_t **out, Error *err) {
    const char *parameter = of_tables ? "true" : "false";
    json_t *rows, *functions = query_keep(query, json_array());
    TRY(engine_install_all(query->lake->engine, err));
    TRY(session_execute(query->session, functions_sql, &parameter, 1, &rows, err));
    bool is_whole = true;
    for (size_t i = 0; is_whole && i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *name = string_text(json_array_get(row, 0));
        if (!words_have("pharos_*", name) &&
            (of_tables ? permit_allows_table_function : permit_allows_function)(name))
            is_whole = !json_array_append_new(
                functions, json_loads(string_text(json_array_get(row, 1)), 0, NULL));
    }
    json_decref(rows);
    return give(functions, is_whole, out, err);
}

Status browse_functions(Query *query, json_t **out, Error *err) {
    return list_functions(query, false, out, err);
}

Status browse_table_functions(Query *query, json_t **out, Error *err) {
    return list_functions(query, true, out, err);
}

static Status copy_records(Query *query, RecordKind kind, json_t **out, Error *err) {
    json_t *records;
    TRY(query_require_admin(query, "that list", err));
    TRY(query_records(query, kind, &records, err));
    return (*out = json_deep_copy(records)) ? ST_OK : error_nomem(err);
}

Status browse_crawlers(Query *query, json_t **out, Error *err) {
    return copy_records(query, RECORD_CRAWLER, out, err);
}

Status browse_roles(Query *query, json_t **out, Error *err) {
    return copy_records(query, RECORD_ROLE, out, err);
}

static bool add_user(json_t *users, const char *name, json_t *roles, bool is_admin) {
    return !json_array_append_new(users, json_pack("{s:s,s:o,s:b,s:b}", "username", name, "roles",
                                                   roles ? json_deep_copy(roles) : json_array(),
                                                   "is_super_user", is_admin, "is_anonymous",
                                                   !strcmp(name, ANONYMOUS)));
}

Status browse_users(Query *query, json_t **out, Error *err) {
    const Settings *settings = query->lake->settings;
    json_t *records, *anonymous, *users = query_keep(query, json_array());
    TRY(query_require_admin(query, "that list", err));
    TRY(query_records(query, RECORD_USER, &records, err));
    TRY(query_record(query, RECORD_USER, ANONYMOUS, &anonymous, err));
    bool is_whole = add_user(users, settings->admin_username, NULL, true);
    if (!anonymous && settings->auth_anonymous_enabled)
        is_whole &= add_user(users, ANONYMOUS, NULL, false);
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *user = json_array_get(records, i);
        is_whole &= add_user(users, json_text(user, "name"), json_object_get(user, "roles"), false);
    }
    return give(users, is_whole && records_sort(users, "username"), out, err);
}

#include "server/handlers.h"

#define QUERY_BODY                              \
    .body = BODY_JSON, .has_json_errors = true, \
    .example = "{\"sql\": \"SELECT 1 AS one\", \"output\": {\"format\": \"csv\"}}"
#define QUERY QUERY_BODY, .failure = 400, .is_query = true
#define LISTING "pattern? offset? limit?"

// clang-format off
const Route routes[] = {
    {"GET", "/api/health", handle_health, FOR_ANYONE, "Says Ok", .is_instant = true},
    {"GET", "/api/info", handle_info, FOR_ANYONE, "The server's version", .is_instant = true},
    {"POST", "/api/query", handle_query, FOR_READERS, "Runs a query", QUERY},
    {"POST", "/api/parse-query", handle_parse_query, FOR_READERS,
     "Checks that a body is a JSON object", QUERY_BODY},
    {"POST", "/api/explain-query", handle_explain, FOR_READERS, "The plan of a query", QUERY},
    {"POST", "/api/explain-analyze-query", handle_explain_analyze, FOR_READERS,
     "Runs a query, and gives its plan with measurements", QUERY},
    {"GET", "/api/query/metrics/{query_id}", handle_query_metrics, FOR_READERS,
     "Measurements of one of your finished queries", .has_json_errors = true},
    {"GET", "/api/query/progress/{tag}", handle_query_progress, FOR_READERS,
     .summary = "The progress of the query that was sent with ?tag=, or null"},
    {"GET", "/api/query/available-columns", handle_default_columns, FOR_READERS,
     .summary = "The names of the default table's columns"},
    {"GET", "/api/list-datasets", handle_list_datasets, FOR_READERS,
     "Datasets with their formats and sizes", LISTING, .failure = 500},
    {"GET", "/api/datasets", handle_dataset_paths, FOR_READERS, "The paths of datasets", LISTING,
     .failure = 500},
    {"GET", "/api/total-datasets", handle_dataset_count, FOR_READERS, "The number of datasets",
     .failure = 500},
    {"GET", "/api/dataset-schema", handle_dataset_schema, FOR_READERS,
     "The columns of a file or a glob", "file", .failure = 500},
    {"GET", "/api/tables", handle_tables, FOR_READERS, .summary = "The names of tables"},
    {"GET", "/api/catalogs", handle_catalogs, FOR_READERS, .summary = "Catalogs, schemas and tables"},
    {"GET", "/api/tables-with-schema", handle_tables_with_schema, FOR_READERS,
     .summary = "Tables with their columns"},
    {"GET", "/api/table-schema", handle_table_schema, FOR_READERS, "The columns of a table",
     .parameters = "table_name catalog? schema?"},
    {"GET", "/api/default-table", handle_default_table, FOR_READERS,
     .summary = "The name of the default table"},
    {"GET", "/api/default-table-schema", handle_default_schema, FOR_READERS,
     .summary = "The columns of the default table"},
    {"GET", "/api/table-config", handle_table_config, FOR_READERS, "The kind of a table",
     .parameters = "table_name"},
    {"GET", "/api/table-extensions", handle_table_extensions, FOR_READERS,
     "A table's extensions, of which there are none", .parameters = "table_name"},
    {"GET", "/api/functions", handle_functions, FOR_READERS, "Scalar functions", .failure = 400},
    {"GET", "/api/table-functions", handle_table_functions, FOR_READERS,
     .summary = "Table functions"},
    {"GET", "/metrics", handle_prometheus, FOR_READERS, .summary = "Counters for Prometheus"},

    {"GET", "/api/admin/check", handle_admin_check, FOR_ADMIN,
     .summary = "Succeeds for the super-user"},
    {"GET", "/api/admin/queries", handle_running_queries, FOR_ADMIN,
     .summary = "The queries that are running or waiting"},
    {"DELETE", "/api/admin/queries/{query_id}", handle_cancel_query, FOR_ADMIN,
     .summary = "Cancels a query"},
    {"POST", "/api/admin/external-tables", handle_external_table, FOR_ADMIN,
     "Creates a table over files", .body = BODY_JSON, .failure = 400,
     .example = "{\"name\": \"argo\", \"location\": \"argo/\", \"file_type\": \"NC\"}"},
    {"POST", "/api/admin/crawlers", handle_define_crawler, FOR_ADMIN,
     "Creates or replaces a crawler", .body = BODY_JSON, .failure = 400,
     .example = "{\"name\": \"floats\", \"target_prefix\": \"argo/\"}"},
    {"GET", "/api/admin/crawlers", handle_crawlers, FOR_ADMIN, .summary = "All crawlers"},
    {"GET", "/api/admin/crawlers/{name}", handle_crawler, FOR_ADMIN, .summary = "One crawler"},
    {"DELETE", "/api/admin/crawlers/{name}", handle_drop_crawler, FOR_ADMIN, "Drops a crawler",
     .failure = 400},
    {"POST", "/api/admin/crawlers/{name}/run", handle_run_crawler, FOR_ADMIN, "Runs a crawler",
     .failure = 400},
    {"GET", "/api/admin/auth/users", handle_users, FOR_ADMIN, .summary = "Users and their roles"},
    {"GET", "/api/admin/auth/roles", handle_roles, FOR_ADMIN, .summary = "Roles and their rules"},
    {"PUT", "/api/admin/table-extensions/{table}", handle_change_extensions, .audience = FOR_ADMIN},
    {"DELETE", "/api/admin/table-extensions/{table}", handle_change_extensions,
     .audience = FOR_ADMIN},
    {"GET", "/api/admin/table-config", handle_config_notice, .audience = FOR_ADMIN},
    {"POST", "/api/admin/datasets/upload", handle_upload, FOR_ADMIN, "Stores the body as a file",
     "path overwrite?", BODY_FILE, .admit = admit_upload},
    {"POST", "/api/admin/datasets/upload/initiate", handle_begin_upload, FOR_ADMIN,
     "Begins an upload in parts", .parameters = "path overwrite?"},
    {"PUT", "/api/admin/datasets/upload/part", handle_part, FOR_ADMIN, "Adds the next part",
     "upload_id part_number", BODY_FILE, .admit = admit_part},
    {"POST", "/api/admin/datasets/upload/complete", handle_complete_upload, FOR_ADMIN,
     "Stores the parts as a file", .parameters = "upload_id"},
    {"DELETE", "/api/admin/datasets/upload", handle_abort_upload, FOR_ADMIN,
     "Abandons an upload in parts", .parameters = "upload_id"},
    {"GET", "/api/admin/datasets/download", handle_download, FOR_ADMIN, "The bytes of a file",
     .parameters = "path"},
    {"DELETE", "/api/admin/datasets", handle_delete, FOR_ADMIN, "Deletes a file",
     .parameters = "path"},
    {"GET", "/api/admin/datasets/storage", handle_storage, FOR_ADMIN,
     .summary = "Where the datasets lie, and the space there"},

    /* Beacon 1's routes, which beacon-py calls. */
    {"POST", "/api/admin/upload-file", handle_form_upload, FOR_ADMIN,
     "Stores the field `file` of a multipart form, in the folder `prefix`", "overwrite?", BODY_FILE,
     .admit = admit_form_upload},
    {"GET", "/api/admin/download-file", handle_download, FOR_ADMIN, "The bytes of a file",
     .parameters = "file_path"},
    {"DELETE", "/api/admin/delete-file", handle_delete_file, FOR_ADMIN, "Deletes a file",
     .parameters = "file_path"},
    {"POST", "/api/admin/create-table", handle_logical_table, FOR_ADMIN,
     "Creates a view over globs", .body = BODY_JSON, .failure = 400,
     .example = "{\"table_name\": \"argo\", \"table_type\": {\"logical\": "
                "{\"glob_paths\": [\"argo/*.nc\"], \"file_format\": \"netcdf\"}}}"},
    {"DELETE", "/api/admin/delete-table", handle_drop_table, FOR_ADMIN, "Drops a table",
     .parameters = "table_name"},

    /* AnyLog's. The two that take rows check the login by themselves, and open no query. */
    {"PUT", "/", handle_rows, FOR_ANYONE, .body = BODY_TEXT, .admit = admit_rows},
    {"POST", "/", handle_message, FOR_ANYONE, .body = BODY_TEXT, .admit = admit_rows,
     .claims = request_has_message},
    {"POST", "/", handle_command, FOR_READERS, .body = BODY_TEXT, .is_query = true},
    {"GET", "/", handle_command, FOR_READERS, .claims = request_has_command, .is_query = true},

    {"GET", "/", handle_home, FOR_ANYONE, .is_instant = true},
    {"GET", "/assets/{name}", handle_asset, FOR_ANYONE, .is_instant = true},
    {"GET", "/openapi.json", handle_openapi, FOR_ANYONE, .is_instant = true},
    {"GET", "/swagger", handle_viewer, FOR_ANYONE, .is_instant = true},
    {"GET", "/scalar", handle_viewer, FOR_ANYONE, .is_instant = true},
    {"GET", "/mcp", handle_mcp, FOR_ANYONE, .is_instant = true},
    {"POST", "/mcp", handle_mcp, FOR_ANYONE, .is_instant = true},
    {"DELETE", "/mcp", handle_mcp, FOR_ANYONE, .is_instant = true},
    {"GET", "/admin/{path}", handle_admin_page, .audience = FOR_ANYONE},
    {0},
};
// clang-format on

bool route_next_parameter(const char **names, RouteParameter *out) {
    const char *name = *names;
    if (!name || !*name) return false;
    size_t length = strcspn(name, "? ");
    *out = (RouteParameter){name, length, .is_required = name[length] != '?'};
    *names += length + strspn(name + length, "? ");
    return true;
}

/* A slash at the end of either side does not count. */
static bool match(const char *pattern, const char *path, Bytes *captured) {
    while (*pattern && (*pattern == *path || *pattern == '{')) {
        if (*pattern != '{') {
            pattern++;
            path++;
            continue;
        }
        bool takes_rest = !strcmp(pattern, "{path}");
        *captured = (Bytes){(const uint8_t *)path, strcspn(path, takes_rest ? "" : "/")};
        if (!captured->size && !takes_rest) return false;
        pattern = strchr(pattern, '}') + 1;
        path += captured->size;
    }
    if (!*path && (!strcmp(pattern, "/") || !strcmp(pattern, "/{path}"))) return true;
    return !*pattern && (!*path || !strcmp(path, "/"));
}

/* Without doubled slashes and the base path; NULL if it lies elsewhere. */
static const char *normal_path(Request *request, const char *url) {
    char *path = arena_strdup(&request->arena, url), *end = path;
    if (!path) return NULL;
    for (; *url; url++)
        if (url[0] != '/' || url[1] != '/') *end++ = *url;
    *end = '\0';
    return path_below(request->server->base_path, path);
}

void request_route(Request *request, const char *url) {
    const char *path = normal_path(request, url), *allowed = NULL;
    const char *method = strcmp(request->method, "HEAD") ? request->method : "GET";
    request->needs_admin = path && path_below("/admin/api", path);
    if (request->needs_admin) path += strlen("/admin");
    for (const Route *route = routes; path && route->path; route++) {
        Bytes captured = {(const uint8_t *)"", 0};
        if (!match(route->path, path, &captured) || (route->claims && !route->claims(request)))
            continue;
        if (!strcmp(method, route->method)) {
            request->captured =
                arena_strndup(&request->arena, (const char *)captured.data, captured.size);
            request->route = request->captured ? route : NULL;
            request->needs_admin |= route->audience == FOR_ADMIN;
            if (request->route) return;
        }
        allowed = allowed ? arena_printf(&request->arena, "%s, %s", allowed, route->method)
                          : route->method;
    }
    request->reply.status = allowed ? 405 : 404;
    if (allowed) reply_header(request, "Allow", allowed);
    reply_text(request, PLAIN_TEXT, allowed ? "Method not allowed" : "No such route");
}

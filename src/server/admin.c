/* The super-user's routes for tables, crawlers and users. Most become a statement. */
#include <ctype.h>

#include "query/browse.h"
#include "query/json_form.h"
#include "server/handlers.h"

typedef Status Composer(Request *request, Buffer *sql, Error *err);

static Status run_statement(Request *request, Composer *compose, Error *err) {
    Buffer sql = {0};
    Result *result;
    Status st = compose(request, &sql, err);
    if (!st) st = buffer_status(&sql, err);
    if (!st) st = query_start(request->query, buffer_text(&sql), &result, err);
    buffer_free(&sql);
    return st;
}

Status handle_admin_check(Request *request, Error *err) {
    return reply_json(request, json_pack("{sb}", "is_admin", true), err);
}

Status handle_users(Request *request, Error *err) {
    return reply_listing(request, browse_users, err);
}

Status handle_roles(Request *request, Error *err) {
    return reply_listing(request, browse_roles, err);
}

static Status append_partitions(json_t *body, Buffer *sql, Error *err) {
    json_t *columns = NULL, *column;
    size_t index;
    TRY(member_list(body, "partition_cols", &columns, err));
    json_array_foreach(columns, index, column) {
        if (!json_is_string(column))
            return error_set(err, ST_INVALID, "partition_cols: expected a list of names");
        buffer_puts(sql, index ? ", " : " PARTITIONED BY (");
        buffer_quote(sql, '"', json_string_value(column));
    }
    if (index) buffer_puts(sql, ")");
    return ST_OK;
}

static Status append_options(json_t *body, Buffer *sql, Error *err) {
    json_t *options = member_find(body, "options"), *value;
    const char *key, *before = " OPTIONS (";
    if (options && !json_is_object(options))
        return error_set(err, ST_INVALID, "options: expected an object");
    json_object_foreach(options, key, value) {
        if (!json_is_string(value))
            return error_set(err, ST_INVALID, "options: %s: expected a string", key);
        buffer_puts(sql, before);
        before = ", ";
        buffer_quote(sql, '\'', key);
        buffer_puts(sql, " ");
        buffer_quote(sql, '\'', json_string_value(value));
    }
    if (json_object_size(options)) buffer_puts(sql, ")");
    return ST_OK;
}

static Status compose_external_table(Request *request, Buffer *sql, Error *err) {
    json_t *body = request->json;
    const char *name, *location, *kind;
    bool may_exist = false;
    TRY(members_check(body, "name location file_type partition_cols options if_not_exists", err));
    TRY(member_required_text(body, "name", &name, err));
    TRY(member_required_text(body, "location", &location, err));
    TRY(member_required_text(body, "file_type", &kind, err));
    TRY(member_flag(body, "if_not_exists", &may_exist, err));
    for (const char *at = kind; at == kind || *at; at++)
        if (!isalnum((unsigned char)*at))
            return error_set(err, ST_INVALID, "file_type: unknown kind '%s'", kind);
    buffer_printf(sql, "CREATE EXTERNAL TABLE %s", may_exist ? "IF NOT EXISTS " : "");
    buffer_quote(sql, '"', name);
    buffer_printf(sql, " STORED AS %s LOCATION ", kind);
    buffer_quote(sql, '\'', location);
    TRY(append_partitions(body, sql, err));
    return append_options(body, sql, err);
}

Status handle_external_table(Request *request, Error *err) {
    return run_statement(request, compose_external_table, err);
}

/* A view, since an external table has one location and this may have many. */
static Status compose_logical_table(Request *request, Buffer *sql, Error *err) {
    json_t *source = member_find(member_find(request->json, "table_type"), "logical");
    const char *name, *format;
    TRY(members_check(request->json, "table_name table_type description", err));
    TRY(member_required_text(request->json, "table_name", &name, err));
    if (!source) return error_set(err, ST_UNSUPPORTED, "table_type: only logical is supported");
    TRY(member_required_text(source, "file_format", &format, err));
    if (!(format = arena_strdup(&request->arena, format))) return error_nomem(err);
    if (json_object_set(source, "paths", member_find(source, "glob_paths")))
        return error_set(err, ST_INVALID, "glob_paths is missing");
    json_object_del(source, "glob_paths");
    json_object_del(source, "file_format");
    buffer_puts(sql, "CREATE VIEW ");
    buffer_quote(sql, '"', name);
    buffer_puts(sql, " AS SELECT * FROM ");
    return json_form_files(format, source, sql, err);
}

Status handle_logical_table(Request *request, Error *err) {
    return run_statement(request, compose_logical_table, err);
}

static Status compose_drop_table(Request *request, Buffer *sql, Error *err) {
    buffer_puts(sql, "DROP TABLE ");
    buffer_quote(sql, '"', request_parameter(request, "table_name"));
    return buffer_status(sql, err);
}

Status handle_drop_table(Request *request, Error *err) {
    return run_statement(request, compose_drop_table, err);
}

Status handle_config_notice(Request *request, Error *err) {
    const char *notice = "This route is deprecated: use /api/table-schema and /api/catalogs.";
    return reply_json(request, json_pack("{ss}", "message", notice), err);
}

Status handle_change_extensions(Request *request, Error *err) {
    (void)request;
    return error_set(err, ST_UNSUPPORTED, "table extensions are not supported");
}

Status handle_crawlers(Request *request, Error *err) {
    return reply_listing(request, browse_crawlers, err);
}

Status handle_crawler(Request *request, Error *err) {
    json_t *crawlers;
    TRY(browse_crawlers(request->query, &crawlers, err));
    json_t *crawler = json_incref(json_find_named(crawlers, request->captured));
    json_decref(crawlers);
    if (!crawler) return error_set(err, ST_NOT_FOUND, "Crawler %s not found", request->captured);
    return reply_json(request, crawler, err);
}

Status handle_define_crawler(Request *request, Error *err) {
    return crawler_define(request->query, request->json, err);
}

Status handle_run_crawler(Request *request, Error *err) {
    json_t *report;
    TRY(crawler_run(request->query, request->captured, &report, err));
    return reply_json(request, report, err);
}

static Status compose_drop_crawler(Request *request, Buffer *sql, Error *err) {
    buffer_puts(sql, "DROP CRAWLER ");
    buffer_quote(sql, '"', request->captured);
    return buffer_status(sql, err);
}

Status handle_drop_crawler(Request *request, Error *err) {
    return run_statement(request, compose_drop_crawler, err);
}

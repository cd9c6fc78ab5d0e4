#include <stdlib.h>
#include <strings.h>

#include "query/internal.h"

static bool refuses_all(void *context, const char *path) {
    (void)context;
    (void)path;
    return false;
}

Status query_create(Lake *lake, const Caller *caller, Query **out, Error *err) {
    Query *query = calloc(1, sizeof *query);
    if (!query) return error_nomem(err);
    bool is_reader = caller->kind == CALLER_READER;
    *query = (Query){.lake = lake, .caller = *caller};
    query->access =
        (Access){.store = lake->store,
                 .may_name_urls = !is_reader,
                 .may_leave_root = caller->kind == CALLER_LOCAL,
                 .may_read = is_reader && lake->settings->auth_enforce ? refuses_all : NULL};
    Status st = session_open(lake->engine, &query->access, &query->session, err);
    if (st) query_close(query);
    *out = st ? NULL : query;
    return st;
}

void query_close(Query *query) {
    if (!query) return;
    result_close(query->result);
    session_close(query->session);
    free(query);
}

static const char *text_of(json_t *node, const char *key) {
    const char *text = json_string_value(json_object_get(node, key));
    return text ? text : "";
}

static bool is_allowed(json_t *node) {
    const char *type = text_of(node, "type"), *key;
    json_t *function = json_object_get(node, "function"), *child;
    const char *name = text_of(function ? function : node, "function_name");
    size_t index;
    if (!strcmp(type, "BASE_TABLE") || !strcmp(type, "SHOW_REF")) return false;
    if (function &&
        (*text_of(function, "schema") || !strcasecmp(name, "read_text") ||
         !strcasecmp(name, "read_blob") || (strncmp(name, "read_", 5) && strcmp(name, "range"))))
        return false;
    if (!strcasecmp(name, "current_setting") || !strncasecmp(name, "json_serialize", 14) ||
        !strncasecmp(name, "pg_", 3))
        return false;
    json_object_foreach(node, key, child) if (!is_allowed(child)) return false;
    json_array_foreach(node, index, child) if (!is_allowed(child)) return false;
    return true;
}

static Status authorize(Query *query, const char *sql, Error *err) {
    if (query->caller.kind != CALLER_READER) return ST_OK;
    json_t *tree;
    TRY(session_parse(query->session, sql, &tree, err));
    bool allowed = is_allowed(tree);
    json_decref(tree);
    return allowed ? ST_OK : error_set(err, ST_DENIED, "permission denied: that needs the admin");
}

Status query_translate(Query *query, const char *sql, Buffer *out, Error *err) {
    TRY(authorize(query, sql, err));
    buffer_puts(out, sql);
    return buffer_status(out, err);
}

Status query_start(Query *query, const char *sql, Result **out, Error *err) {
    TRY(authorize(query, sql, err));
    TRY(session_query(query->session, sql, &query->result, err));
    *out = query->result;
    return ST_OK;
}

Session *query_session(Query *query) {
    return query->session;
}

Access *query_access(Query *query) {
    return &query->access;
}

void query_cancel(Query *query) {
    session_cancel(query->session);
}

double query_progress(Query *query) {
    return session_totals(query->session).fraction;
}

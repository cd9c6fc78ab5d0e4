/* The engine's plans, in the shape of PostgreSQL's EXPLAIN (FORMAT JSON). */
#include "base/clock.h"
#include "query/json_form.h"
#include "server/handlers.h"

/* The rows of a statement in the engine's dialect, each an object. */
static Status fetch_rows(Request *request, const char *sql, json_t **out, Error *err) {
    MemorySink memory = memory_sink();
    Output output = {.settings = request->server->settings,
                     .sink = &memory.sink,
                     .access = query_access(request->query)};
    TRY(writer_named("json", &output.writer, err));
    TRY(session_query(query_session(request->query), sql, &output.result, err));
    Status st = output_write(&output, err);
    result_close(output.result);
    if (!st && !(*out = json_loads(buffer_text(&memory.bytes), 0, NULL))) st = error_nomem(err);
    buffer_free(&memory.bytes);
    return st;
}

static json_t *convert_node(json_t *node) {
    json_t *children = json_array(), *child, *seconds = json_object_get(node, "operator_timing");
    size_t index;
    json_array_foreach(json_object_get(node, "children"), index, child)
        json_push(&children, convert_node(child));
    const char *name = json_string_value(member_find(node, "operator_name name"));
    size_t length = name ? strlen(name) : 0;
    while (length && name[length - 1] == ' ') length--;
    json_t *plan = json_pack("{ss% sO* so*}", "Node Type", name ? name : "", length, "Actual Rows",
                             json_object_get(node, "operator_cardinality"), "Actual Total Time",
                             seconds ? json_real(1000 * json_number_value(seconds)) : NULL);
    json_object_update_missing(plan, json_object_get(node, "extra_info"));
    if (json_object_set_new(plan, "Plans", children) == 0) return plan;
    json_decref(plan);
    return NULL;
}

/* A profile has the query and the EXPLAIN itself above the plan. */
static json_t *root_of(json_t *tree) {
    if (json_is_array(tree)) return json_array_get(tree, 0);
    const char *name = json_text(tree, "operator_name");
    json_t *child = json_item(tree, "children", 0);
    return child && (!*name || !strcmp(name, "EXPLAIN_ANALYZE")) ? root_of(child) : tree;
}

/* The first row holds the engine's tree, and the others describe the scans of array files. */
static json_t *convert_rows(json_t *rows, json_t *milliseconds) {
    json_t *scans = json_array(), *tree = NULL, *row;
    size_t index;
    json_array_foreach(rows, index, row) {
        json_t *text = member_find(row, "plan");
        if (index == 0 && json_is_string(text))
            tree = json_loads(json_string_value(text), 0, NULL);
        else
            json_push(&scans, json_incref(text));
    }
    json_t *plans = json_pack("[{so so so*}]", "Plan", convert_node(root_of(tree)), "Scans", scans,
                              "Execution Time", milliseconds);
    json_decref(tree);
    return plans;
}

static Status explain(Request *request, bool runs, Error *err) {
    Buffer sql = {0}, statement = {0};
    json_t *rows = NULL;
    buffer_printf(&statement, "EXPLAIN (%sFORMAT JSON) ", runs ? "ANALYZE, " : "");
    Status st = json_form_statement(request->json, request->server->settings, &sql, err);
    if (!st) st = query_translate(request->query, buffer_text(&sql), &statement, err);
    if (!st) st = fetch_rows(request, buffer_text(&statement), &rows, err);
    double milliseconds = (double)(clock_steady() - request->began) / 1e6;
    if (!st)
        st = reply_json(request, convert_rows(rows, runs ? json_real(milliseconds) : NULL), err);
    json_decref(rows);
    buffer_free(&statement);
    buffer_free(&sql);
    return st;
}

Status handle_explain(Request *request, Error *err) {
    return explain(request, false, err);
}

Status handle_explain_analyze(Request *request, Error *err) {
    return explain(request, true, err);
}

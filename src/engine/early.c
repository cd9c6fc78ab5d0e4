#include "engine/early.h"

#include "engine/tree.h"

enum { MANY_ROWS = 500000 };

static bool has_collation(const json_t *node) {
    return *json_text(node, "collation");
}

bool early_may_gain(const Session *session, const json_t *tree) {
    bool is_large = false;
    for (const Call *call = session->calls; call; call = call->next)
        is_large |= call->collection && call->collection->rows >= MANY_ROWS;
    return is_large && !tree_has(tree, has_collation) && session->has_own_transaction &&
           session->engine->options.settings->enable_pruning;
}

static bool put_parts(json_t *node, void *context) {
    const Parts *parts = context;
    const char *name = json_string_value(json_item(node, "column_names", 0));
    json_t *part = json_has(node, "table_name", "pharos#side") ? parts->side
                   : name && !strcmp(name, "pharos#key")       ? parts->key
                   : name && !strcmp(name, "pharos#test")      ? parts->test
                                                               : NULL;
    if (!part) return true;
    json_t *alias = json_incref(json_member(node, "alias"));
    if (!json_object_clear(node)) json_object_update(node, part);
    if (json_string_length(alias)) json_object_set(node, "alias", alias);
    json_decref(alias);
    return false;
}

Status early_fill_in(Early *early, const char *sql, Parts parts, json_t **out) {
    if (!sql) return error_nomem(early->err);
    TRY(session_parse(early->session, sql, out, early->err));
    if (!session_keep_json(early->session, *out)) return error_nomem(early->err);
    tree_walk(*out, put_parts, &parts);
    return ST_OK;
}

const char *early_ask(Early *early, const char *sql) {
    duckdb_result result;
    early->status = connection_query(early->session->connection, sql, NULL, 0, &result, early->err);
    char *cell = early->status ? NULL : duckdb_value_varchar(&result, 0, 0);
    const char *text = cell ? arena_strdup(&early->session->statement_arena, cell) : NULL;
    duckdb_free(cell);
    duckdb_destroy_result(&result);
    return text;
}

Status early_end(Early *early) {
    Session *session = early->session;
    TRY(access_check_cancelled(session->access, early->err));
    session->failure = ST_OK;
    return early->status ? connection_run(session->connection, "ROLLBACK; BEGIN", early->err)
                         : ST_OK;
}

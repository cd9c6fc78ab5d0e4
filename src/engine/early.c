#include "engine/early.h"

#include "engine/pushdown.h"
#include "engine/reduction.h"
#include "engine/tree.h"

enum { MANY_ROWS = 500000 };

bool early_may_gain(const Session *session, const json_t *tree) {
    bool is_large = false;
    for (const Call *call = session->calls; call; call = call->next)
        is_large |= call->collection && call->collection->rows >= MANY_ROWS;
    return is_large && !tree_has(tree, has_collation) && session->has_own_transaction &&
           session->engine->options.settings->enable_pruning;
}

typedef struct {
    Parts parts;
    bool has_failed;
} Filling;

static bool put_parts(json_t *node, void *context) {
    Filling *filling = context;
    const Parts *parts = &filling->parts;
    const char *name = name_part(node, 0);
    json_t *part = json_has(node, "table_name", "pharos#side") ? parts->side
                   : !strcmp(name, "pharos#key")               ? parts->key
                   : !strcmp(name, "pharos#test")              ? parts->test
                                                               : NULL;
    if (!part) return true;
    json_t *alias = json_incref(json_member(node, "alias"));
    filling->has_failed |= !tree_replace(node, json_incref(part)) ||
                           (json_string_length(alias) && json_object_set(node, "alias", alias));
    json_decref(alias);
    return false;
}

Status early_fill_in(Early *early, const char *sql, Parts parts, json_t **out) {
    if (!sql) return error_nomem(early->err);
    TRY(session_parse(early->session, sql, out, early->err));
    if (!session_keep_json(early->session, *out)) return error_nomem(early->err);
    Filling filling = {parts, false};
    tree_walk(*out, put_parts, &filling);
    return filling.has_failed ? error_nomem(early->err) : ST_OK;
}

bool early_query(Early *early, const char *sql, duckdb_result *out) {
    return !(early->status =
                 connection_query(early->session->connection, sql, NULL, 0, out, early->err));
}

/* NULL if it cannot be. Other servers and buckets are left alone, since their filters are chosen
 * once. */
static const char *optimize(Early *early, json_t *tree, bool must_reduce) {
    Session *session = early->session;
    Plan plan;
    Reduced reduced = {0};
    if (plan_of_tree(session, tree, &plan, early->err) || plan.other_scans ||
        tree_has(plan.tree, has_collation) || pushdown_plan(&plan, early->err) ||
        (session->engine->options.settings->enable_reductions &&
         reduction_rewrite(session, tree, true, &reduced, early->err)))
        return NULL;
    return reduced.sql || must_reduce ? reduced.sql : plan.sql;
}

/* The calls from this one on are planned afresh for the query, and get the statement's plan back.
 */
static bool run_beside(Early *early, Call *call, json_t *tree, bool must_reduce,
                       duckdb_result *out) {
    if (!call) {
        const char *sql = optimize(early, tree, must_reduce);
        return sql && early_query(early, sql, out);
    }
    CallPlan kept = call->plan;
    call->plan = (CallPlan){.predicate = early->runs_parts ? kept.predicate : NULL};
    bool has_run = run_beside(early, call->next, tree, must_reduce, out);
    call->plan = kept;
    return has_run;
}

bool early_run(Early *early, const json_t *tree, bool must_reduce, duckdb_result *out) {
    json_t *copy = json_deep_copy(tree); /* which a reduction may change */
    return session_keep_json(early->session, copy) &&
           run_beside(early, early->session->calls, copy, must_reduce, out);
}

const char *early_first_cell(Early *early, duckdb_result *result) {
    char *cell = duckdb_value_varchar(result, 0, 0);
    const char *text = cell ? arena_strdup(&early->session->statement_arena, cell) : NULL;
    duckdb_free(cell);
    return text;
}

Status early_end(Early *early) {
    Session *session = early->session;
    TRY(access_check_cancelled(session->access, early->err));
    session->failure = ST_OK;
    return early->status ? connection_run(session->connection, "ROLLBACK; BEGIN", early->err)
                         : ST_OK;
}

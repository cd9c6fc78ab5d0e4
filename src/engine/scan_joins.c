#include "engine/scan_joins.h"

#include "engine/joining.h"
#include "engine/pushdown.h"
#include "engine/tree.h"

static Status replace_join(Joining *j, json_t *select) {
    json_t *node = j->node;
    if (!json_has(node, "ref_type", "REGULAR") || *json_text(node, "alias") ||
        !words_have("INNER LEFT", json_text(node, "join_type")) || json_member(node, "sample"))
        return ST_UNSUPPORTED;
    Status left = joining_read_source(j, json_member(node, "left"), &j->sides[0]);
    if (left != ST_UNSUPPORTED) TRY(left);
    Status right = joining_read_source(j, json_member(node, "right"), &j->sides[1]);
    if (right != ST_UNSUPPORTED) TRY(right);
    if (left && right) return ST_UNSUPPORTED;
    if (left || right) return table_join_replace(j, select, !right);
    Status st = aligned_join_replace(j, select);
    if (st != ST_UNSUPPORTED && st != ST_INVALID) return st;
    /* A small side that does not line up, such as a mask upside down, is read as a table. */
    uint64_t rows[] = {j->sides[0].call->collection->rows, j->sides[1].call->collection->rows};
    size_t main = rows[1] > rows[0];
    if (rows[!main] > rows[main] / 2) return st;
    Side side = {j->sides[main].alias, j->sides[main].call, j->sides[main].columns,
                 .targets = j->sides[main].targets};
    wanted_free(&j->used);
    *j = (Joining){j->rewrite, .node = node};
    j->sides[main] = side;
    return table_join_replace(j, select, main);
}

/* A file that cannot be read is left for the plain path to report. */
static void attempt(Rewrite *rewrite, Status (*replace)(Joining *, json_t *), json_t *select,
                    json_t *join) {
    if (rewrite->status) return;
    Joining j = {rewrite, .node = join};
    Status st = replace(&j, select);
    wanted_free(&j.used);
    if (st == ST_NOMEM || st == ST_CANCELLED) rewrite->status = st;
}

/* Inner joins go first, so that their results can be joined in turn. */
static void replace_joins(Rewrite *rewrite, json_t *select, json_t *source) {
    if (!json_has(source, "type", "JOIN")) return;
    replace_joins(rewrite, select, json_member(source, "left"));
    replace_joins(rewrite, select, json_member(source, "right"));
    attempt(rewrite, replace_join, select, source);
}

/* Inner queries go first, since they may be run while an outer join is prepared. */
static bool visit_select(json_t *node, void *rewrite) {
    const char *key;
    json_t *member;
    json_object_foreach(node, key, member) tree_walk(member, visit_select, rewrite);
    replace_joins(rewrite, node, json_member(node, "from_table"));
    attempt(rewrite, window_join_replace, node, NULL);
    return false;
}

static bool has_large_source(const Plan *plan) {
    for (const PlannedScan *scan = plan->scans; scan; scan = scan->next)
        if (joining_is_worthwhile(scan->call->collection)) return true;
    return false;
}

Status scan_joins_rewrite(Session *session, json_t **tree, Plan *plan, const char **sql,
                          bool *has_restarted, Error *err) {
    if (!has_large_source(plan) || !(tree_has(*tree, is_join) || tree_has(*tree, is_window)))
        return ST_OK;
    json_t *copy = json_deep_copy(*tree);
    if (!session_keep_json(session, copy)) return error_nomem(err);
    Rewrite rewrite = {
        {session, .err = err, .runs_parts = true}, &session->statement_arena, .statement = copy};
    tree_walk(copy, visit_select, &rewrite);
    TRY(rewrite.status);
    TRY(early_end(&rewrite.early));
    if ((*has_restarted = rewrite.early.status) || !rewrite.has_changed) return ST_OK;
    Plan joined;
    Status st = plan_of_tree(session, copy, &joined, err);
    if (st) return st == ST_NOMEM || st == ST_CANCELLED ? st : ST_OK;
    *tree = copy;
    *plan = joined;
    *sql = joined.sql;
    return pushdown_plan(plan, err);
}

/* Aggregates over a partition, as in sst - avg(sst) OVER (PARTITION BY lat, lon), become a join
 * with the same rows grouped by that partition. The scan reduces those, and then joins them. */
#include "engine/joining.h"
#include "engine/partials.h"
#include "engine/scan_joins.h"
#include "engine/tree.h"
#include "engine/windows.h"

typedef struct {
    Rewrite *rewrite;
    json_t *items;         /* of the grouped side: the keys, then the aggregates */
    json_t *equalities;    /* of the keys */
    const char *partition; /* as SQL */
    bool is_refused;
} Windows;

static bool covers_partition(const json_t *window) {
    return json_has(window, "type", "WINDOW_AGGREGATE") &&
           is_reducible_aggregate(json_text(window, "function_name")) &&
           !*json_text(window, "schema") && !json_count(window, "orders") &&
           !json_count(window, "arg_orders") && json_has(window, "start", "UNBOUNDED_PRECEDING") &&
           words_have("CURRENT_ROW_RANGE UNBOUNDED_FOLLOWING", json_text(window, "end")) &&
           json_has(window, "exclude_clause", "NO_OTHER");
}

/* Takes the expression, and gives a reference to its column; NULL when out of memory. */
static json_t *add_item(Windows *w, json_t *expression) {
    json_t *name =
        json_sprintf(JOINED_PREFIX "%zu.item%zu", w->rewrite->tries, json_array_size(w->items));
    bool is_named = !json_object_set_new(expression, "alias", name);
    return !json_array_append_new(w->items, expression) && is_named ? column_reference(name) : NULL;
}

/* False if it is not that of the windows before. */
static bool take_partition(Windows *w, json_t *keys) {
    Early *early = &w->rewrite->early;
    json_t *probe = json_pack("{s:o}", "node", select_node(json_incref(keys), NULL));
    const char *text = "";
    if (!session_keep_json(early->session, probe) ||
        (json_array_size(keys) &&
         session_text_of(early->session, probe, w->rewrite->arena, &text, early->err)))
        return false;
    if (w->partition) return !strcmp(w->partition, text);
    w->partition = text;
    for (size_t i = 0; i < json_array_size(keys); i++)
        if (json_array_append_new(w->equalities,
                                  json_pack("{s:s,s:O,s:o}", "type", "COMPARE_EQUAL", "left",
                                            json_array_get(keys, i), "right",
                                            add_item(w, json_deep_copy(json_array_get(keys, i))))))
            return false;
    return true;
}

static bool replace_window(json_t *node, void *context) {
    Windows *w = context;
    w->is_refused |= !is_window(node) && is_reducible_aggregate(json_text(node, "function_name"));
    if (!is_window(node)) return !is_subquery(node);
    if (!covers_partition(node) || !take_partition(w, json_member(node, "partitions"))) {
        w->is_refused = true;
        return false;
    }
    json_t *reference = add_item(
        w, json_pack("{s:s,s:s,s:s,s:O,s:O*,s:b}", "class", "FUNCTION", "type", "FUNCTION",
                     "function_name", json_text(node, "function_name"), "children",
                     json_member(node, "children"), "filter", json_member(node, "filter_expr"),
                     "distinct", json_is_true(json_member(node, "distinct"))));
    w->is_refused |= !window_replace(node, reference);
    return false;
}

static bool join_groups(const Windows *w, json_t *select) {
    json_t *source = json_member(select, "from_table"),
           *where = json_member(select, "where_clause");
    json_t *groups = json_pack("{s:s,s:O,s:o,s:o?,s:s}", "type", "SELECT_NODE", "select_list",
                               w->items, "from_table", json_deep_copy(source), "where_clause",
                               json_deep_copy(where), "aggregate_handling", "FORCE_AGGREGATES");
    bool is_whole = (!where || json_member(groups, "where_clause")) &&
                    !json_object_set_new(groups, "cte_map", json_pack("{s:[]}", "map"));
    json_t *join = join_node("LEFT", source, groups, json_incref(w->equalities));
    return !json_object_set_new(select, "from_table", join) && is_whole;
}

Status window_join_replace(Joining *j) {
    json_t *original = j->select;
    Rewrite *rewrite = j->rewrite;
    Session *session = rewrite->early.session;
    if (!windows_may_leave_engine(original)) return ST_UNSUPPORTED;
    json_t *select;
    Windows w = {rewrite, .is_refused = false};
    if (!session_keep_json(session, select = json_deep_copy(original)) ||
        !session_keep_json(session, w.items = json_array()) ||
        !session_keep_json(session, w.equalities = json_array()))
        return error_nomem(rewrite->early.err);
    windows_walk(select, replace_window, &w);
    if (w.is_refused || !w.partition) return ST_UNSUPPORTED;
    if (!join_groups(&w, select)) return error_nomem(rewrite->early.err);
    j->is_of_windows = true;
    return table_join_instead(j, select);
}

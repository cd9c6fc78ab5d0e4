/* In an ASOF join with keys, the engine lets a NULL time or key match. So a further key parts the
 * rows that have one: it is empty for the others, and differs between the sides. */
#include <strings.h>

#include "query/dialect/dialect.h"

#define GUARD "pharos#asof"

static json_t *guard_of(json_t *has_null, const char *side) {
    return node_case(has_null, node_text(side), node_text(""));
}

static json_t *is_null(json_t *value) {
    return node_operator("OPERATOR_IS_NULL", value);
}

static void guard_test(json_t *test, json_t *all, Edits *edits) {
    json_t *left = json_member(test, "left"), *right = json_member(test, "right");
    if (!left || tree_has(test, is_subquery)) return;
    if (json_has(test, "type", "COMPARE_NOT_DISTINCT_FROM"))
        /* Which the engine takes for =. In a list, NULLs are equal. */
        node_replace(edits, test,
                     node_compare("COMPARE_EQUAL",
                                  node_call("list_value", NODES(json_incref(left))),
                                  node_call("list_value", NODES(json_incref(right)))));
    else if (!json_has(test, "type", "COMPARE_DISTINCT_FROM"))
        edits->failed |=
            json_array_append_new(
                all, node_compare("COMPARE_EQUAL", guard_of(is_null(json_deep_copy(left)), "a"),
                                  guard_of(is_null(json_deep_copy(right)), "b"))) != 0;
}

/* USING has no room for a test, so each side gets the key as a column. */
static void guard_side(json_t *join, const char *side, Edits *edits) {
    json_t *tests = json_array(), *name, *source = json_member(join, side);
    size_t i;
    json_array_foreach(json_member(join, "using_columns"), i, name) edits->failed |=
        json_array_append_new(tests, is_null(column_reference(name))) != 0;
    json_t *guard = guard_of(node_or(tests), side);
    node_set(edits, guard, "alias", json_string(GUARD));
    json_t *items =
        NODES(json_pack("{s:s,s:s,s:[]}", "class", "STAR", "type", "STAR", "exclude_list"), guard);
    node_set(edits, join, side,
             json_pack("{s:s,s:s,s:{s:o}}", "type", "SUBQUERY", "alias", source_name(source),
                       "subquery", "node", select_node(items, source)));
}

static bool is_guarded(const json_t *join) {
    return !strcmp(string_text(json_item(join, "using_columns", 0)), GUARD);
}

static Status guard_join(Walk *walk, json_t *join, bool *has_column) {
    if (!is_join(join)) return ST_OK;
    json_t *left = json_member(join, "left"), *columns = json_member(join, "using_columns"),
           *tests = json_member(json_member(join, "condition"), "children");
    TRY(guard_join(walk, left, has_column));
    TRY(guard_join(walk, json_member(join, "right"), has_column));
    if (!json_has(join, "ref_type", "ASOF")) return ST_OK;
    if (json_has(json_member(join, "condition"), "type", "CONJUNCTION_AND")) {
        walk->edits->changed = true;
        for (size_t i = json_array_size(tests); i--;)
            guard_test(json_array_get(tests, i), tests, walk->edits);
    }
    if (json_array_size(columns) < 2) return ST_OK;
    walk->edits->failed |= json_array_insert_new(columns, 0, json_string(GUARD)) != 0;
    bool follows_its_like =
        is_guarded(left) && json_equal(columns, json_member(left, "using_columns"));
    if (!follows_its_like && (*has_column || is_join(left) || is_join(json_member(join, "right"))))
        return error_set(walk->err, ST_UNSUPPORTED,
                         "after another join, an ASOF JOIN on keys needs ON in place of USING");
    json_array_remove(columns, 0);
    if (!follows_its_like) guard_side(join, "left", walk->edits);
    guard_side(join, "right", walk->edits);
    walk->edits->failed |= json_array_insert_new(columns, 0, json_string(GUARD)) != 0;
    *has_column = true;
    return ST_OK;
}

typedef struct {
    json_t *from;
    Edits *edits;
} Hiding;

static bool has_guard(const json_t *source, const char *name) {
    if (!is_join(source)) return false;
    const json_t *left = json_member(source, "left"), *right = json_member(source, "right");
    return has_guard(left, name) || has_guard(right, name) ||
           (is_guarded(source) && (!*name || !strcasecmp(source_name(left), name) ||
                                   !strcasecmp(source_name(right), name)));
}

static bool hide_guard(json_t *node, void *context) {
    const Hiding *hiding = context;
    if (json_has(node, "class", "STAR") && !json_member(node, "expr") &&
        has_guard(hiding->from, json_text(node, "relation_name")))
        hiding->edits->failed |=
            json_array_append_new(json_member(node, "exclude_list"), json_string(GUARD)) != 0;
    return !is_subquery(node);
}

Status guard_asof_joins(Walk *walk, json_t *select) {
    Hiding hiding = {json_member(select, "from_table"), walk->edits};
    bool has_column = false;
    TRY(guard_join(walk, hiding.from, &has_column));
    if (has_column) tree_walk(json_member(select, "select_list"), hide_guard, &hiding);
    return ST_OK;
}

/* WHERE (lat, lon) IN (SELECT ...) becomes a join with the subquery's distinct rows. */
#include "engine/joining.h"
#include "engine/scan_joins.h"
#include "engine/tree.h"
#include "engine/windows.h"

/* The first such test among those that must all hold; or NULL. */
static json_t *find_test(json_t *condition) {
    json_t *test = NULL;
    for (size_t i = 0; !test && json_has(condition, "type", "CONJUNCTION_AND") &&
                       i < json_count(condition, "children");
         i++)
        test = find_test(json_item(condition, "children", i));
    return is_membership(condition) ? condition : test;
}

/* Moves the test from WHERE to FROM. */
static Status join_rows(Rewrite *rewrite, json_t *select, json_t *test) {
    Early *early = &rewrite->early;
    json_t *child = json_member(test, "child"), *names = json_array(), *equalities, *tree;
    json_t *rows = json_pack("{s:s,s:s,s:o,s:O}", "type", "SUBQUERY", "alias", "rows",
                             "column_name_alias", names, "subquery", json_member(test, "subquery"));
    if (!session_keep_json(early->session, rows) ||
        !session_keep_json(early->session, equalities = json_array()))
        return error_nomem(early->err);
    TRY(early_fill_in(early, "SELECT DISTINCT 1 FROM " SIDE_PART, (Parts){.side = rows}, &tree));
    json_t *distinct = json_member(tree, "node"), *items = json_member(distinct, "select_list");
    bool is_row = json_has(child, "function_name", "row"), is_whole = !json_array_clear(items);
    for (size_t i = 0; i < (is_row ? json_count(child, "children") : 1); i++) {
        json_t *name = json_sprintf(JOINED_PREFIX "%zu.key%zu", rewrite->tries, i);
        json_t *equality = json_pack("{s:s,s:O,s:o}", "type", "COMPARE_EQUAL", "left",
                                     is_row ? json_item(child, "children", i) : child, "right",
                                     column_reference(name));
        is_whole &= !json_array_append_new(equalities, equality) &&
                    !json_array_append_new(items, column_reference(name)) &&
                    !json_array_append(names, name);
        json_decref(name);
    }
    json_t *join = join_node("INNER", json_member(select, "from_table"), json_incref(distinct),
                             json_incref(equalities));
    is_whole &= !json_object_set_new(select, "from_table", join);
    return is_whole && tree_replace(test, true_constant()) ? ST_OK : error_nomem(early->err);
}

Status membership_replace(Joining *j) {
    json_t *original = j->select, *select;
    Early *early = &j->rewrite->early;
    const json_t *source = json_member(original, "from_table");
    if (!find_test(json_member(original, "where_clause")) || !tree_has(source, reads_arrays) ||
        json_member(original, "sample") || json_member(original, "qualify"))
        return ST_UNSUPPORTED;
    if (!session_keep_json(early->session, select = json_deep_copy(original)))
        return error_nomem(early->err);
    TRY(join_rows(j->rewrite, select, find_test(json_member(select, "where_clause"))));
    return table_join_instead(j, select);
}

/* The first row of each partition, as by row_number() OVER (... ORDER BY sst DESC) = 1. The source
 * is narrowed to the rows that hold their partition's extreme, so that the engine sorts only those.
 */
#include <strings.h>

#include "engine/joining.h"
#include "engine/tree.h"
#include "engine/windows.h"

typedef struct {
    json_t *window;
    size_t count;
} Found;

static bool find_window(json_t *node, void *context) {
    Found *found = context;
    if (is_window(node)) *found = (Found){node, found->count + 1};
    return !is_subquery(node);
}

static bool find_alias(json_t *node, void *context) {
    Found *found = context;
    found->count += !strcasecmp(json_text(node, "alias"), json_text(found->window, "alias"));
    return true;
}

/* Beside a column, the dialect has made it text. */
static bool is_constant(const json_t *node, char digit) {
    const json_t *value = json_member(node, "value");
    if (json_has(json_member(value, "type"), "id", "INTEGER"))
        return json_integer_value(json_member(value, "value")) == digit - '0';
    return json_has(value, "value", (char[]){digit, 0});
}

/* Whether the condition holds only where the window, or the column of that name, is 1. */
static bool asks_for_first(const json_t *condition, const json_t *window, const char *name) {
    for (size_t i = 0;
         json_has(condition, "type", "CONJUNCTION_AND") && i < json_count(condition, "children");
         i++)
        if (asks_for_first(json_item(condition, "children", i), window, name)) return true;
    const json_t *left = json_member(condition, "left"), *right = json_member(condition, "right");
    return (left == window || (*name && json_count(left, "column_names") == 1 &&
                               !strcasecmp(name_part(left, 0), name))) &&
           (words_have("COMPARE_EQUAL COMPARE_LESSTHANOREQUALTO", json_text(condition, "type"))
                ? is_constant(right, '1')
                : json_has(condition, "type", "COMPARE_LESSTHAN") && is_constant(right, '2'));
}

/* The dialect retypes a rank that is a column of the result. */
static json_t *item_of(const json_t *select, json_t *window) {
    for (size_t i = 0; i < json_count(select, "select_list"); i++) {
        json_t *item = json_item(select, "select_list", i);
        if (json_has(item, "function_name", "replace_type") &&
            json_item(item, "children", 0) == window)
            return item;
    }
    return window;
}

/* The name by which a condition can mean the window and nothing else, or "". */
static const char *name_of(json_t *select, json_t *window, const Side *source) {
    Found aliases = {item_of(select, window), 0};
    const char *alias = json_text(aliases.window, "alias");
    tree_walk(json_member(select, "select_list"), find_alias, &aliases);
    return aliases.count == 1 && !side_output_named(source, alias) ? alias : "";
}

static bool set_partition(json_t *node, void *window) {
    if (!is_window(node)) return true;
    /* Out of memory, the node is one that the engine refuses. */
    if (json_object_set_new(node, "partitions", json_deep_copy(json_member(window, "partitions"))))
        json_object_clear(node);
    return false;
}

static Status narrow_source(Joining *j, json_t *window) {
    Early *early = &j->rewrite->early;
    json_t *select = j->select, *source = json_member(select, "from_table"), *tree,
           *where = json_member(select, "where_clause");
    const json_t *order = json_item(window, "orders", 0);
    bool falls = json_has(order, "type", "DESCENDING");
    bool nulls_lead = json_has(order, "null_order", "NULLS FIRST") ||
                      (falls && json_has(order, "null_order", "ORDER_DEFAULT"));
    const char *sql = arena_printf(j->rewrite->arena,
                                   "FROM (FROM " SIDE_PART " WHERE %1$s QUALIFY " KEY_PART
                                   " = %2$s(" KEY_PART ") OVER () OR %3$s IS NULL)",
                                   where ? TEST_PART : "true", falls ? "max" : "min",
                                   nulls_lead ? KEY_PART
                                   : falls    ? "max(" KEY_PART ") OVER ()"
                                              : "min(" KEY_PART ") OVER ()");
    TRY(early_fill_in(early, sql, (Parts){source, json_member(order, "expression"), where}, &tree));
    json_t *narrowed = json_deep_copy(json_member(json_member(tree, "node"), "from_table"));
    if (!session_keep_json(early->session, narrowed) ||
        json_object_set_new(narrowed, "alias", json_string(source_name(source))))
        return error_nomem(early->err);
    j->select = json_member(json_member(narrowed, "subquery"), "node");
    tree_walk(json_member(j->select, "qualify"), set_partition, window);
    TRY(window_join_replace(j));
    return json_object_set(select, "from_table", narrowed) ? error_nomem(early->err) : ST_OK;
}

static Status narrow_if_asked(Joining *j, json_t *select, const json_t *condition) {
    Found found = {0};
    windows_walk(select, find_window, &found);
    if (found.count != 1 || !condition || !windows_may_leave_engine(select) ||
        !words_have("WINDOW_ROW_NUMBER WINDOW_RANK WINDOW_RANK_DENSE",
                    json_text(found.window, "type")) ||
        !json_count(found.window, "orders") || json_count(found.window, "arg_orders") ||
        !asks_for_first(condition, found.window, json_text(item_of(select, found.window), "alias")))
        return ST_UNSUPPORTED;
    Side source;
    TRY(side_read(&j->rewrite->early, json_member(select, "from_table"), &source));
    if (!asks_for_first(condition, found.window, name_of(select, found.window, &source)))
        return ST_UNSUPPORTED;
    j->select = select;
    return narrow_source(j, found.window);
}

Status first_rows_narrow(Joining *j) {
    json_t *select = j->select, *from = json_member(select, "from_table"),
           *inner = json_member(json_member(from, "subquery"), "node");
    if (json_member(select, "qualify"))
        return narrow_if_asked(j, select, json_member(select, "qualify"));
    if (!inner || json_count(inner, "modifiers") || json_count(from, "column_name_alias") ||
        json_member(from, "sample") || json_member(select, "sample"))
        return ST_UNSUPPORTED;
    return narrow_if_asked(j, inner, json_member(select, "where_clause"));
}

#include "engine/tree.h"

void tree_walk(json_t *node, bool (*visit)(json_t *object, void *context), void *context) {
    const char *key;
    size_t index;
    json_t *child;
    if (json_is_object(node) && visit(node, context))
        json_object_foreach(node, key, child) tree_walk(child, visit, context);
    json_array_foreach(node, index, child) tree_walk(child, visit, context);
}

bool tree_has(const json_t *node, bool (*test)(const json_t *object)) {
    const char *key;
    size_t index;
    json_t *child;
    if (json_is_object(node) && test(node)) return true;
    json_object_foreach((json_t *)node, key, child) if (tree_has(child, test)) return true;
    json_array_foreach(node, index, child) if (tree_has(child, test)) return true;
    return false;
}

bool tree_is_same(const json_t *a, const json_t *b) {
    if (!a || !b || json_typeof(a) != json_typeof(b)) return false;
    if (!json_is_object(a) && !json_is_array(a)) return json_equal(a, b);
    const char *key;
    size_t index;
    const json_t *child;
    json_array_foreach(a, index,
                       child) if (!tree_is_same(child, json_array_get(b, index))) return false;
    json_object_foreach((json_t *)a, key, child) {
        if (strcmp(key, "query_location") != 0 && !tree_is_same(child, json_object_get(b, key)))
            return false;
    }
    return json_array_size(a) == json_array_size(b);
}

bool tree_replace(json_t *node, json_t *with) {
    return with && !json_object_clear(node) && !json_object_update_new(node, with);
}

const char *source_name(const json_t *source) {
    const json_t *function = json_member(source, "function");
    if (*json_text(source, "alias")) return json_text(source, "alias");
    return function ? json_text(function, "function_name") : json_text(source, "table_name");
}

json_t *null_constant(void) {
    return json_pack("{s:s,s:s,s:{s:{s:s},s:b}}", "class", "CONSTANT", "type", "VALUE_CONSTANT",
                     "value", "type", "id", "NULL", "is_null", 1);
}

json_t *true_constant(void) {
    return json_pack("{s:s,s:s,s:{s:{s:s},s:b,s:b}}", "class", "CONSTANT", "type", "VALUE_CONSTANT",
                     "value", "type", "id", "BOOLEAN", "is_null", 0, "value", 1);
}

json_t *conjunction(const char *type, json_t *operands) {
    return json_pack("{s:s,s:s,s:o}", "class", "CONJUNCTION", "type", type, "children", operands);
}

json_t *select_node(json_t *items, json_t *from) {
    return json_pack("{s:s,s:{s:[]},s:o,s:o,s:s}", "type", "SELECT_NODE", "cte_map", "map",
                     "select_list", items, "from_table",
                     from ? json_incref(from) : json_pack("{s:s}", "type", "EMPTY"),
                     "aggregate_handling", "STANDARD_HANDLING");
}

json_t *join_node(const char *type, json_t *left, json_t *right, json_t *conditions) {
    return json_pack("{s:s,s:s,s:s,s:O,s:{s:s,s:{s:o}},s:o}", "type", "JOIN", "ref_type", "REGULAR",
                     "join_type", type, "left", left, "right", "type", "SUBQUERY", "subquery",
                     "node", right, "condition", conjunction("CONJUNCTION_AND", conditions));
}

json_t *column_reference(json_t *name) {
    return json_pack("{s:s,s:s,s:[O]}", "class", "COLUMN_REF", "type", "COLUMN_REF", "column_names",
                     name);
}

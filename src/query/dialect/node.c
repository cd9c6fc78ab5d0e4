#include "query/dialect/node.h"

#include "base/json.h"

json_t *node_list(json_t *const *items, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) json_array_append_new(list, items[i]);
    if (json_array_size(list) == count) return list;
    json_decref(list);
    return NULL;
}

json_t *node_text(const char *text) {
    return json_pack("{s:s,s:s,s:{s:{s:s},s:b,s:s}}", "class", "CONSTANT", "type", "VALUE_CONSTANT",
                     "value", "type", "id", "VARCHAR", "is_null", false, "value", text);
}

json_t *node_null(const char *type) {
    return node_cast(null_constant(), type);
}

json_t *node_cast(json_t *value, const char *type) {
    return json_pack("{s:s,s:s,s:o,s:{s:s}}", "class", "CAST", "type", "OPERATOR_CAST", "child",
                     value, "cast_type", "id", type);
}

json_t *node_call(const char *name, json_t *arguments) {
    return json_pack("{s:s,s:s,s:s,s:o,s:{s:s}}", "class", "FUNCTION", "type", "FUNCTION",
                     "function_name", name, "children", arguments, "order_bys", "type",
                     "ORDER_MODIFIER");
}

json_t *node_operator(const char *type, json_t *operand) {
    return json_pack("{s:s,s:s,s:[o]}", "class", "OPERATOR", "type", type, "children", operand);
}

json_t *node_compare(const char *type, json_t *left, json_t *right) {
    return json_pack("{s:s,s:s,s:o,s:o}", "class", "COMPARISON", "type", type, "left", left,
                     "right", right);
}

json_t *node_and(json_t *operands) {
    return conjunction("CONJUNCTION_AND", operands);
}

json_t *node_or(json_t *operands) {
    return conjunction("CONJUNCTION_OR", operands);
}

json_t *node_case(json_t *when, json_t *then, json_t *otherwise) {
    return json_pack("{s:s,s:s,s:[{s:o,s:o}],s:o}", "class", "CASE", "type", "CASE_EXPR",
                     "case_checks", "when_expr", when, "then_expr", then, "else_expr", otherwise);
}

json_t *node_has_type(json_t *value, const char *pattern) {
    return node_call("regexp_full_match",
                     NODES(node_call("typeof", NODES(value)), node_text(pattern)));
}

json_t *node_retype(json_t *value, const char *from, const char *to) {
    return node_call("replace_type", NODES(value, node_null(from), node_null(to)));
}

json_t *node_inner(json_t *node) {
    json_t *inner = json_shallow(node);
    json_object_del(inner, "alias");
    return inner;
}

void node_replace(Edits *edits, json_t *node, json_t *replacement) {
    json_t *alias = json_object_get(node, "alias");
    edits->changed = true;
    if (!replacement || (alias && json_object_set(replacement, "alias", alias)) ||
        json_object_clear(node) || json_object_update(node, replacement))
        edits->failed = true;
    json_decref(replacement);
}

void node_set(Edits *edits, json_t *node, const char *key, json_t *value) {
    edits->changed = true;
    if (json_object_set_new(node, key, value)) edits->failed = true;
}

const char *constant_type(const json_t *node) {
    return json_text(json_object_get(json_object_get(node, "value"), "type"), "id");
}

json_t *constant_value(const json_t *node) {
    return json_object_get(json_object_get(node, "value"), "value");
}

const char *cast_type(const json_t *node) {
    return json_text(json_object_get(node, "cast_type"), "id");
}

#include "engine/tree.h"

void tree_walk(json_t *node, bool (*visit)(json_t *object, void *context), void *context) {
    const char *key;
    size_t index;
    json_t *child;
    if (json_is_object(node) && visit(node, context))
        json_object_foreach(node, key, child) tree_walk(child, visit, context);
    json_array_foreach(node, index, child) tree_walk(child, visit, context);
}

const char *source_name(const json_t *source) {
    const json_t *function = json_member(source, "function");
    if (*json_text(source, "alias")) return json_text(source, "alias");
    return function ? json_text(function, "function_name") : json_text(source, "table_name");
}

#include "engine/tree.h"

void tree_walk(json_t *node, bool (*visit)(json_t *object, void *context), void *context) {
    const char *key;
    size_t index;
    json_t *child;
    if (json_is_object(node) && visit(node, context))
        json_object_foreach(node, key, child) tree_walk(child, visit, context);
    json_array_foreach(node, index, child) tree_walk(child, visit, context);
}

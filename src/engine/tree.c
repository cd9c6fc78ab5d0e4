#include "engine/tree.h"

void tree_walk(json_t *node, bool (*visit)(json_t *object, void *context), void *context) {
    const char *key;
    size_t index;
    json_t *child;
    if (json_is_object(node) && visit(node, context))
        json_object_foreach(node, key, child) tree_walk(child, visit, context);
    json_array_foreach(node, index, child) tree_walk(child, visit, context);
}

bool word_is_among(const char *word, const char *words) {
    size_t length = strlen(word);
    for (const char *at = words; length && !strchr(word, ' ') && (at = strcasestr(at + 1, word));)
        if (at[-1] == ' ' && at[length] == ' ') return true;
    return false;
}

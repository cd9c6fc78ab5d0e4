/* node.h: building and changing the engine's syntax trees.
 * A builder takes its arguments. It gives NULL when memory runs out or an argument is NULL. */
#pragma once

#include "base/macros.h"
#include "catalog/text.h"

/* The outcome of changes to one tree. Failure is sticky. */
typedef struct {
    bool changed, failed;
} Edits;

json_t *node_list(json_t *const *items, size_t count);
#define NODES(...) node_list((json_t *[]){__VA_ARGS__}, COUNT_OF(((json_t *[]){__VA_ARGS__})))

json_t *node_text(const char *text);
/* A NULL of a type, which is one of the tree's ids such as "BIGINT". */
json_t *node_null(const char *type);
json_t *node_cast(json_t *value, const char *type);
json_t *node_call(const char *name, json_t *arguments);
json_t *node_operator(const char *type, json_t *operand);
json_t *node_compare(const char *type, json_t *left, json_t *right);
json_t *node_and(json_t *operands);
json_t *node_or(json_t *operands);
json_t *node_case(json_t *when, json_t *then, json_t *otherwise);
/* Whether the value's type matches a regular expression. The planner folds it to a constant. */
json_t *node_has_type(json_t *value, const char *pattern);
/* The value as type `to` if it has the type `from`, and else as it is. It leaves no trace in plans
 * beyond the cast. */
json_t *node_retype(json_t *value, const char *from, const char *to);

/* A new reference to the node's contents without its alias, to build its replacement around. */
json_t *node_inner(json_t *node);
/* Gives the node the contents of `replacement`, which it takes, and keeps its alias. */
void node_replace(Edits *edits, json_t *node, json_t *replacement);
/* Takes `value`. */
void node_set(Edits *edits, json_t *node, const char *key, json_t *value);

static inline json_t *node_argument(const json_t *node, size_t index) {
    return json_array_get(json_object_get(node, "children"), index);
}
/* "" unless it is a call. */
static inline const char *node_function(const json_t *node) {
    return json_text(node, "function_name");
}
/* The id of a constant's type, or "". */
const char *constant_type(const json_t *node);
/* The value of a constant, or NULL. */
json_t *constant_value(const json_t *node);
/* The id of the type that a cast gives, or "". */
const char *cast_type(const json_t *node);

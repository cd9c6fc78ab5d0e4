/* tree.h: looking into syntax trees and plans. Every function accepts NULL and any kind of node. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <string.h>

#include "base/words.h"

/* A member that is text, or else "". */
static inline const char *json_text(const json_t *node, const char *key) {
    const char *text = json_string_value(json_object_get(node, key));
    return text ? text : "";
}

static inline bool json_has(const json_t *node, const char *key, const char *text) {
    return !strcmp(json_text(node, key), text);
}

/* A member that is neither absent nor null, or else NULL. */
static inline json_t *json_member(const json_t *node, const char *key) {
    json_t *member = json_object_get(node, key);
    return json_is_null(member) ? NULL : member;
}

static inline size_t json_count(const json_t *node, const char *key) {
    return json_array_size(json_object_get(node, key));
}

static inline json_t *json_item(const json_t *node, const char *key, size_t index) {
    return json_array_get(json_object_get(node, key), index);
}

/* The digits of a number that jansson could not hold, or else NULL. */
static inline const char *boxed_number(const json_t *node) {
    return json_string_value(json_object_get(node, "#"));
}

/* Calls `visit` on the node and, where it returns true, on each object below, in order. */
void tree_walk(json_t *node, bool (*visit)(json_t *object, void *context), void *context);
/* Whether the node or any object below passes the test. */
bool tree_has(const json_t *node, bool (*test)(const json_t *object));
/* Whether two expressions are written alike, wherever they stand. */
bool tree_is_same(const json_t *a, const json_t *b);
/* Gives a node the members of another, which it takes; false for NULL or when out of memory. */
bool tree_replace(json_t *node, json_t *with);
/* What qualifies the columns of an item of FROM; may be "". */
const char *source_name(const json_t *source);
/* A new node; NULL when out of memory. */
json_t *null_constant(void);
json_t *true_constant(void);
/* The same for a CONJUNCTION_AND or _OR, which takes the array of operands. */
json_t *conjunction(const char *type, json_t *operands);
/* The same for a bare SELECT, which takes the array of items and shares `from`. That may be NULL.
 */
json_t *select_node(json_t *items, json_t *from);
/* The same for a JOIN of `left`, which it shares, and a SELECT. It takes that and the conditions.
 */
json_t *join_node(const char *type, json_t *left, json_t *right, json_t *conditions);
/* The same for a reference to the column of this name, which it shares. */
json_t *column_reference(json_t *name);

/* Of a reference to a column; "" if it has no such part. */
static inline const char *name_part(const json_t *reference, size_t index) {
    const char *name = json_string_value(json_item(reference, "column_names", index));
    return name ? name : "";
}

static inline const char *last_name(const json_t *reference) {
    return name_part(reference, json_count(reference, "column_names") - 1);
}

/* Both of an item of ORDER BY. */
static inline bool order_falls(const json_t *order) {
    return json_has(order, "type", "DESCENDING");
}

static inline bool order_nulls_lead(const json_t *order) {
    return json_has(order, "null_order", "NULLS FIRST") ||
           (order_falls(order) && !json_has(order, "null_order", "NULLS LAST"));
}

static inline bool has_collation(const json_t *node) {
    return *json_text(node, "collation");
}

static inline bool is_join(const json_t *node) {
    return json_has(node, "type", "JOIN");
}

static inline bool is_subquery(const json_t *node) {
    return json_has(node, "class", "SUBQUERY");
}

/* IN (SELECT ...) */
static inline bool is_membership(const json_t *node) {
    return json_has(node, "subquery_type", "ANY") &&
           json_has(node, "comparison_type", "COMPARE_EQUAL");
}

static inline bool is_recursive(const json_t *node) {
    return json_has(node, "type", "RECURSIVE_CTE_NODE");
}

static inline json_t *ctes_of(const json_t *node) {
    return json_member(json_member(node, "cte_map"), "map");
}

static inline bool is_window(const json_t *node) {
    return json_has(node, "class", "WINDOW");
}

/* Tables have their schema by now. Away from its WITH, such a name would mean a system view or a
 * file. */
static inline bool names_cte(const json_t *node) {
    return json_has(node, "type", "BASE_TABLE") && !*json_text(node, "schema_name") &&
           !*json_text(node, "catalog_name");
}

#include "engine/select.h"

#include <strings.h>

#include "base/json.h"
#include "engine/tree.h"

static void append(Select *select, json_t *list, json_t *node) {
    select->is_refused |= json_array_append(list, node) != 0;
}

/* percentile_cont(0.9) WITHIN GROUP (ORDER BY x) is quantile_cont(x, 0.9). */
static void order_to_argument(Select *select, json_t *node) {
    json_t *orders = json_member(json_member(node, "order_bys"), "orders");
    json_t *order = json_array_get(orders, 0), *arguments = json_member(node, "children");
    if (json_array_size(orders) == 1 && json_array_size(arguments) == 1 && !order_falls(order))
        select->is_refused |= json_array_insert(arguments, 0, json_member(order, "expression")) ||
                              json_array_clear(orders);
}

static bool find_aggregates(json_t *node, void *context) {
    Select *select = context;
    const char *class = json_text(node, "class"), *name = json_text(node, "function_name");
    select->is_refused |= words_have("SUBQUERY STAR POSITIONAL_REFERENCE", class) &&
                          !json_is_true(json_member(node, "columns"));
    select->has_window |= !strcmp(class, "WINDOW");
    select->loose_names += !strcmp(class, "COLUMN_REF");
    if (strcmp(class, "FUNCTION") != 0) return true;
    if (!is_reducible_aggregate(name)) {
        select->has_unvetted_call |=
            !json_is_true(json_member(node, "is_operator")) &&
            !words_have("abs cast_to_type replace_type round sqrt typeof", name);
        return true;
    }
    if (words_have("quantile_cont quantile_disc", name)) order_to_argument(select, node);
    const json_t *order_by = json_member(node, "order_bys");
    bool takes_order = words_have("first last", name);
    if (takes_order)
        append(select, json_member(node, "children"),
               json_member(json_item(order_by, "orders", 0), "expression"));
    select->is_refused |= json_count(order_by, "orders") != takes_order ||
                          json_is_true(json_member(node, "export_state")) ||
                          *json_text(node, "schema");
    append(select, select->aggregates, node);
    return false;
}

static bool has_distinct(const json_t *node, Select *select) {
    const json_t *modifier = json_item(node, "modifiers", 0);
    select->is_refused |= json_count(modifier, "distinct_on_targets") > 0;
    return json_has(modifier, "type", "DISTINCT_MODIFIER");
}

static void read_items(Select *select, bool groups_by_all) {
    for (size_t i = 0; i < json_count(select->node, "select_list"); i++) {
        json_t *item = json_item(select->node, "select_list", i);
        Select own = {.aggregates = select->aggregates};
        size_t before = json_array_size(select->aggregates);
        tree_walk(item, find_aggregates, &own);
        bool is_plain = json_array_size(select->aggregates) == before && !own.has_window;
        if (is_plain) append(select, select->plain_items, item);
        /* The probe shows whether a plain item hides an aggregate. */
        select->has_unvetted_call |= own.has_unvetted_call && !is_plain;
        select->has_window |= own.has_window;
        select->is_refused |= own.is_refused || (groups_by_all && !is_plain && own.loose_names);
    }
}

static bool find_names(json_t *node, void *context) {
    Select *select = context;
    if (json_has(node, "class", "COLUMN_REF")) append(select, select->names, node);
    select->is_refused |= json_has(node, "class", "STAR");
    return true;
}

static void read_names(Select *select, json_t *owners) {
    for (size_t i = 0; i < json_array_size(owners); i++) {
        tree_walk(json_array_get(owners, i), find_names, select);
        while (!select->is_refused &&
               json_array_size(select->name_owners) < json_array_size(select->names))
            append(select, select->name_owners, json_array_get(owners, i));
    }
}

bool select_read(Select *select) {
    json_t *node = select->node;
    bool groups_by_all = json_has(node, "aggregate_handling", "FORCE_AGGREGATES");
    read_items(select, groups_by_all);
    tree_walk(json_member(node, "having"), find_aggregates, select);
    tree_walk(json_member(node, "qualify"), find_aggregates, select);
    tree_walk(json_member(node, "modifiers"), find_aggregates, select);
    bool aggregates = json_array_size(select->aggregates) || json_count(node, "group_expressions");
    bool is_distinct = has_distinct(node, select);
    if (!aggregates &&
        (select->has_window || select->has_unvetted_call || !(is_distinct || groups_by_all)))
        return false;
    if (groups_by_all || !aggregates)
        select->is_refused |= json_array_extend(select->keys, select->plain_items) != 0;
    for (size_t i = 0; i < json_count(node, "group_expressions"); i++) {
        json_t *key = json_item(node, "group_expressions", i),
               *position = json_member(json_member(key, "value"), "value");
        bool is_position = json_has(key, "class", "CONSTANT") && json_is_integer(position);
        append(select, select->keys,
               is_position
                   ? json_item(node, "select_list", (size_t)json_integer_value(position) - 1)
                   : key);
    }
    read_names(select, select->plain_items);
    read_names(select, select->keys);
    return !select->is_refused;
}

static json_t *unnamed(const json_t *expression) {
    json_t *copy = json_shallow(expression);
    json_object_del(copy, "alias");
    return copy;
}

static bool add_probes(json_t *list, const json_t *expressions) {
    for (size_t i = 0; i < json_array_size(expressions); i++)
        if (json_array_append_new(list, unnamed(json_array_get(expressions, i)))) return false;
    return true;
}

json_t *select_probes(const Select *select) {
    json_t *list = json_shallow(select->plain_items);
    bool is_made = add_probes(list, select->keys) && add_probes(list, select->names);
    for (size_t i = 0; is_made && i < json_array_size(select->aggregates); i++) {
        json_t *aggregate = json_array_get(select->aggregates, i),
               *filter = json_member(aggregate, "filter");
        is_made = add_probes(list, json_member(aggregate, "children")) &&
                  (!filter || !json_array_append(list, filter));
    }
    /* A select list cannot be empty. */
    if (is_made && !json_array_append_new(list, null_constant())) return list;
    json_decref(list);
    return NULL;
}

/* SIZE_MAX if the list has none like it. */
static size_t find_alike(const json_t *list, const json_t *expression) {
    json_t *wanted = unnamed(expression);
    size_t found = SIZE_MAX;
    for (size_t i = 0; found == SIZE_MAX && i < json_array_size(list); i++) {
        json_t *item = unnamed(json_array_get(list, i));
        if (tree_is_same(item, wanted)) found = i;
        json_decref(item);
    }
    json_decref(wanted);
    return found;
}

static const char *shown_name(const json_t *item) {
    return *json_text(item, "alias") ? json_text(item, "alias") : last_name(item);
}

size_t select_ordered_probe(const Select *select, const json_t *expression) {
    const json_t *items = json_member(select->node, "select_list"), *named = NULL;
    const json_t *position = json_member(json_member(expression, "value"), "value");
    if (json_has(expression, "class", "CONSTANT"))
        named = json_array_get(items, (size_t)json_integer_value(position) - 1);
    for (size_t i = 0; json_count(expression, "column_names") == 1 && i < json_array_size(items);
         i++) {
        if (strcasecmp(shown_name(json_array_get(items, i)), name_part(expression, 0)) != 0)
            continue;
        if (named) return SIZE_MAX;
        named = json_array_get(items, i);
    }
    size_t item = find_alike(select->plain_items, named ? named : expression);
    size_t key = named ? SIZE_MAX : find_alike(select->keys, expression);
    return item != SIZE_MAX || key == SIZE_MAX ? item : json_array_size(select->plain_items) + key;
}

bool select_leads_with_keys(const Select *select) {
    for (size_t i = 0; i < json_array_size(select->plain_items); i++)
        if (json_array_get(select->plain_items, i) != json_item(select->node, "select_list", i))
            return false;
    for (size_t i = 0; i < json_array_size(select->keys); i++)
        if (find_alike(select->plain_items, json_array_get(select->keys, i)) == SIZE_MAX)
            return false;
    return true;
}

static bool may_aggregate(json_t *node, void *found) {
    *(bool *)found |= is_reducible_aggregate(json_text(node, "function_name")) ||
                      json_has(node, "type", "DISTINCT_MODIFIER");
    return !is_subquery(node);
}

bool select_may_reduce(json_t *node) {
    const json_t *from = json_member(node, "from_table");
    if (!words_have("TABLE_FUNCTION SUBQUERY BASE_TABLE", json_text(from, "type")) ||
        json_member(node, "sample") || json_member(from, "sample"))
        return false;
    bool aggregates = json_count(node, "group_expressions") ||
                      json_has(node, "aggregate_handling", "FORCE_AGGREGATES");
    tree_walk(json_member(node, "select_list"), may_aggregate, &aggregates);
    tree_walk(json_member(node, "modifiers"), may_aggregate, &aggregates);
    return aggregates;
}

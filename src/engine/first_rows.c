/* The first rows of each partition, as by row_number() OVER (... ORDER BY sst DESC) <= 3 or by
 * DISTINCT ON. The source is narrowed to the rows that reach their partition's third value, so that
 * the engine sorts only those. */
#include <stdlib.h>
#include <strings.h>

#include "engine/joining.h"
#include "engine/partials.h"
#include "engine/tree.h"
#include "engine/usage.h"
#include "engine/windows.h"

static Status install(Engine *engine, duckdb_connection connection, Error *err) {
    (void)engine;
    return connection_run(connection,
                          "CREATE MACRO memory.main.pharos_nth_min(x, n) AS min(x, n)[-1];"
                          "CREATE MACRO memory.main.pharos_nth_max(x, n) AS max(x, n)[-1]",
                          err);
}

/* They must exist before the statement's transaction begins. */
const Extension extension_ranks = {(const char *const[]){"row_number", "rank", NULL}, install};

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

/* 0 for anything but a whole number. Beside a column, the dialect has made it text. */
static int64_t constant_of(const json_t *node) {
    const json_t *value = json_member(node, "value");
    if (json_has(json_member(value, "type"), "id", "INTEGER"))
        return json_integer_value(json_member(value, "value"));
    char *end;
    int64_t number = strtoll(json_text(value, "value"), &end, 10);
    return *end || number < 0 ? 0 : number;
}

/* The highest rank that the condition allows the window, or the column of that name; else 0. */
static int64_t last_rank(const json_t *condition, const json_t *window, const char *name) {
    int64_t rank = 0;
    for (size_t i = 0;
         json_has(condition, "type", "CONJUNCTION_AND") && i < json_count(condition, "children");
         i++)
        if ((rank = last_rank(json_item(condition, "children", i), window, name))) return rank;
    const char *type = json_text(condition, "type");
    bool is_between = !strcmp(type, "COMPARE_BETWEEN"), is_less = !strcmp(type, "COMPARE_LESSTHAN");
    const json_t *left = json_member(condition, is_between ? "input" : "left");
    if ((is_between || is_less || words_have("COMPARE_EQUAL COMPARE_LESSTHANOREQUALTO", type)) &&
        (left == window ||
         (*name && json_count(left, "column_names") == 1 && !strcasecmp(name_part(left, 0), name))))
        rank = constant_of(json_member(condition, is_between ? "upper" : "right")) - is_less;
    return rank > 0 && rank <= MOST_RANK ? rank : 0;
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

static bool set_partition(json_t *node, void *keys) {
    if (!is_window(node)) return true;
    /* Out of memory, the node is one that the engine refuses. */
    if (json_object_set_new(node, "partitions", json_deep_copy(keys))) json_object_clear(node);
    return false;
}

/* NULL when out of memory. Where NULLs come last, they are needed if the values run out. */
static const char *narrowing_sql(const json_t *order, int rank, bool has_where, Arena *arena) {
    bool falls = order_falls(order), nulls_lead = order_nulls_lead(order);
    const char *extreme = falls ? "max" : "min";
    const char *bound = rank == 1
                            ? arena_printf(arena, "%s(" KEY_PART ")", extreme)
                            : arena_printf(arena, "pharos_nth_%s(" KEY_PART ", %d)", extreme, rank);
    const char *nulls = nulls_lead ? KEY_PART " IS NULL"
                                   : arena_printf(arena, "count(" KEY_PART ") OVER () < %d", rank);
    if (!bound || !nulls) return NULL;
    return arena_printf(
        arena, "FROM (FROM " SIDE_PART " WHERE %s QUALIFY " KEY_PART " %s %s OVER () OR %s)",
        has_where ? TEST_PART : "true", falls ? ">=" : "<=", bound, nulls);
}

static Status narrow_source(Joining *j, json_t *keys, const json_t *order, int64_t rank) {
    Early *early = &j->rewrite->early;
    json_t *select = j->select, *source = json_member(select, "from_table"), *tree,
           *where = json_member(select, "where_clause");
    TRY(early_fill_in(early, narrowing_sql(order, (int)rank, where, j->rewrite->arena),
                      (Parts){source, json_member(order, "expression"), where}, &tree));
    json_t *narrowed = json_deep_copy(json_member(json_member(tree, "node"), "from_table"));
    if (!session_keep_json(early->session, narrowed) ||
        json_object_set_new(narrowed, "alias", json_string(source_name(source))))
        return error_nomem(early->err);
    j->select = json_member(json_member(narrowed, "subquery"), "node");
    tree_walk(json_member(j->select, "qualify"), set_partition, keys);
    TRY(window_join_replace(j));
    return json_object_set(select, "from_table", narrowed) ? error_nomem(early->err) : ST_OK;
}

static Status narrow_if_asked(Joining *j, json_t *select, const json_t *condition) {
    Found found = {0};
    windows_walk(select, find_window, &found);
    json_t *window = found.window;
    if (found.count != 1 || !condition || !windows_may_leave_engine(select) ||
        !words_have("WINDOW_ROW_NUMBER WINDOW_RANK WINDOW_RANK_DENSE", json_text(window, "type")) ||
        !json_count(window, "orders") || json_count(window, "arg_orders") ||
        !last_rank(condition, window, json_text(item_of(select, window), "alias")))
        return ST_UNSUPPORTED;
    Side source;
    TRY(side_read(&j->rewrite->early, json_member(select, "from_table"), &source));
    int64_t rank = last_rank(condition, window, name_of(select, window, &source));
    if (!rank || (rank > 1 && json_has(window, "type", "WINDOW_RANK_DENSE"))) return ST_UNSUPPORTED;
    j->select = select;
    return narrow_source(j, json_member(window, "partitions"), json_item(window, "orders", 0),
                         rank);
}

static bool changes_row_count(const json_t *node) {
    return is_window(node) || words_have("unnest unlist generate_subscripts regexp_split_to_table",
                                         json_text(node, "function_name"));
}

typedef struct {
    const json_t *items;
    bool is_found;
} Aliases;

static bool find_alias_use(json_t *node, void *context) {
    Aliases *aliases = context;
    for (size_t i = 0; *name_part(node, 0) && i < json_array_size(aliases->items); i++) {
        const json_t *item = json_array_get(aliases->items, i);
        aliases->is_found |= !strcasecmp(json_text(item, "alias"), name_part(node, 0)) &&
                             !(json_count(item, "column_names") == 1 &&
                               !strcasecmp(name_part(item, 0), name_part(node, 0)));
    }
    return true;
}

/* Whether it means the same away from the SELECT's own columns. */
static bool stands_alone(json_t *expression, const json_t *select) {
    Aliases aliases = {json_member(select, "select_list"), false};
    tree_walk(expression, find_alias_use, &aliases);
    return !aliases.is_found && !words_have("CONSTANT STAR POSITIONAL_REFERENCE PARAMETER COLLATE",
                                            json_text(expression, "class"));
}

static bool is_among(const json_t *expression, const json_t *keys) {
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *names = json_member(json_array_get(keys, i), "column_names");
        if (json_equal(names, json_member(expression, "column_names"))) return true;
    }
    return false;
}

/* The first term of ORDER BY that is none of the keys chooses the row. */
static Status narrow_distinct(Joining *j, json_t *keys) {
    json_t *select = j->select;
    const json_t *orders = json_member(json_item(select, "modifiers", 1), "orders"), *order;
    size_t at = 0;
    while ((order = json_array_get(orders, at)) && is_among(json_member(order, "expression"), keys))
        at++;
    bool is_plain = order && stands_alone(json_member(order, "expression"), select);
    for (size_t i = 0; i < json_array_size(keys); i++)
        is_plain &= stands_alone(json_array_get(keys, i), select);
    const json_t *items = json_member(select, "select_list");
    if (!is_plain || !windows_see_source(select) || tree_has(items, changes_row_count) ||
        tree_has(items, usage_is_changing_star) ||
        tree_has(json_member(select, "modifiers"), changes_row_count))
        return ST_UNSUPPORTED;
    return narrow_source(j, keys, order, 1);
}

Status first_rows_narrow(Joining *j) {
    json_t *select = j->select, *from = json_member(select, "from_table"),
           *inner = json_member(json_member(from, "subquery"), "node");
    json_t *keys = json_member(json_item(select, "modifiers", 0), "distinct_on_targets");
    if (json_array_size(keys) && !json_member(select, "qualify")) return narrow_distinct(j, keys);
    if (json_member(select, "qualify"))
        return narrow_if_asked(j, select, json_member(select, "qualify"));
    if (!inner || json_count(inner, "modifiers") || json_count(from, "column_name_alias") ||
        json_member(from, "sample") || json_member(select, "sample"))
        return ST_UNSUPPORTED;
    return narrow_if_asked(j, inner, json_member(select, "where_clause"));
}

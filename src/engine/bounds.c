#include "engine/bounds.h"

#include <inttypes.h>
#include <strings.h>

#include "engine/keys.h"
#include "engine/tree.h"
#include "engine/usage.h"

enum { MOST_QUERIES = 8, MANY_ROWS_EACH = 4096 };

#define K "\"pharos#k\""
// clang-format off
#define WRITE_VALUE \
    "SELECT 'SELECT ' || " LITERAL(K) " FROM (SELECT " KEY_PART " AS " K ") WHERE " HAS_LITERAL(K)
#define WRITE_LIST \
    "SELECT 'SELECT " KEY_PART " IN (' || string_agg(" LITERAL(K) ", ',') || ')' " \
    "FROM (SELECT DISTINCT " K " FROM " SIDE_PART " LIMIT 257) " \
    "HAVING count(*) <= 256 AND bool_and(" HAS_LITERAL(K) ")"
/* Of the keys in order, the first by which so many rows have come. */
#define WRITE_BOUND \
    "SELECT 'SELECT " TEST_PART " AND (" KEY_PART " IS NULL OR " KEY_PART " %2$s ' || " LITERAL(K) " || ')' " \
    "FROM (SELECT " K ", sum(\"pharos#n\") OVER (ORDER BY " K " %1$s) AS upto " \
    "FROM (SELECT " KEY_PART " AS " K ", count(*) AS \"pharos#n\" FROM " SIDE_PART " WHERE " TEST_PART " GROUP BY 1) " \
    "WHERE " K " IS NOT NULL) WHERE upto >= %3$" PRIu64 " AND " HAS_LITERAL(K) " ORDER BY " K " %1$s LIMIT 1"
// clang-format on

typedef struct {
    Early early;
    size_t queries;
    bool has_changed;
} Bounds;

/* Runs a query whose answer is a SELECT of one expression, and gives that; or NULL. */
static json_t *expression_from(Bounds *bounds, const char *sql, Parts asked, Parts answered) {
    Early *early = &bounds->early;
    json_t *tree;
    if (early->status || bounds->queries++ >= MOST_QUERIES ||
        early_fill_in(early, sql, asked, &tree) || tree_has(tree, names_cte))
        return NULL;
    duckdb_result result = {0};
    sql = early_run(early, tree, asked.test, &result) ? early_first_cell(early, &result) : NULL;
    duckdb_destroy_result(&result);
    if (!sql || early_fill_in(early, sql, answered, &tree)) return NULL;
    bounds->has_changed = true;
    return json_incref(json_item(json_member(tree, "node"), "select_list", 0));
}

static json_t *list_of(Bounds *bounds, json_t *subquery) {
    json_t *side =
        json_pack("{s:s,s:s,s:[s],s:O}", "type", "SUBQUERY", "alias", "keys", "column_name_alias",
                  "pharos#k", "subquery", json_member(subquery, "subquery"));
    return session_keep_json(bounds->early.session, side)
               ? expression_from(bounds, WRITE_LIST, (Parts){.side = side},
                                 (Parts){.key = json_member(subquery, "child")})
               : NULL;
}

/* One that names an outer column does not bind by itself, and stays. */
static bool replace_subquery(json_t *node, void *bounds) {
    if (!is_subquery(node)) return true;
    json_t *value = NULL;
    if (json_has(node, "subquery_type", "SCALAR"))
        value = expression_from(bounds, WRITE_VALUE, (Parts){.key = node}, (Parts){0});
    else if (is_membership(node) && json_has(json_member(node, "child"), "class", "COLUMN_REF"))
        value = list_of(bounds, node);
    if (value && !tree_replace(node, value)) ((Bounds *)bounds)->early.status = ST_NOMEM;
    return false;
}

static bool visit_select(json_t *node, void *bounds) {
    tree_walk(json_member(node, "where_clause"), replace_subquery, bounds);
    return true;
}

/* Whether ORDER BY means by this reference the source's own column, and that is small. */
static bool is_small_key(const Call *call, const json_t *select, const json_t *key) {
    const char *name = name_part(key, 0);
    if (json_count(key, "column_names") != 1) return false;
    for (size_t i = 0; i < json_count(select, "select_list"); i++) {
        const json_t *item = json_item(select, "select_list", i);
        bool is_itself =
            json_equal(json_member(item, "column_names"), json_member(key, "column_names"));
        if (tree_has(item, usage_is_changing_star) ||
            (!strcasecmp(json_text(item, "alias"), name) && !is_itself))
            return false;
    }
    for (const Offer *offer = call->offers; offer < call->offers + call->offer_count; offer++)
        if (offer->column != NO_COLUMN && !strcasecmp(offer->name, name))
            return column_is_small(call->collection, offer->column);
    return false;
}

static bool makes_other_rows(const json_t *node) {
    const char *type = json_text(node, "type");
    return words_have("LOGICAL_*", type) &&
           !words_have("LOGICAL_TOP_N LOGICAL_LIMIT LOGICAL_ORDER_BY LOGICAL_PROJECTION "
                       "LOGICAL_FILTER LOGICAL_GET",
                       type);
}

/* Adds a constant of LIMIT or OFFSET, which may be absent. */
static bool add_count(const json_t *constant, uint64_t *rows) {
    const json_t *value = json_member(json_member(constant, "value"), "value");
    *rows += (uint64_t)json_integer_value(value);
    return !constant || (json_has(constant, "class", "CONSTANT") && json_is_integer(value));
}

static void bound_first_rows(Bounds *bounds, json_t *tree) {
    Session *session = bounds->early.session;
    const Call *call = session->calls;
    json_t *select = json_member(tree, "node"), *from = json_member(select, "from_table"),
           *order = json_item(json_item(select, "modifiers", 0), "orders", 0),
           *limit = json_item(select, "modifiers", 1), *key = json_member(order, "expression");
    uint64_t rows = 0;
    Plan plan;
    if (!json_has(limit, "type", "LIMIT_MODIFIER") || !json_member(limit, "limit") ||
        !add_count(json_member(limit, "limit"), &rows) ||
        !add_count(json_member(limit, "offset"), &rows) || call->next ||
        call->collection->rows / call->collection->count < MANY_ROWS_EACH ||
        !usage_is_source(from) || !is_small_key(call, select, key) ||
        plan_of_tree(session, tree, &plan, bounds->early.err) ||
        tree_has(plan.tree, makes_other_rows))
        return;
    json_t *always = true_constant();
    if (!session_keep_json(session, always)) return;
    bool falls = order_falls(order);
    Parts parts = {from, key,
                   json_member(select, "where_clause") ? json_member(select, "where_clause")
                                                       : always};
    json_t *test = expression_from(bounds,
                                   arena_printf(&session->statement_arena, WRITE_BOUND,
                                                falls ? "DESC" : "ASC", falls ? ">=" : "<=", rows),
                                   parts, parts);
    if (test) json_object_set_new(select, "where_clause", test);
}

static bool may_have_bounds(const json_t *node) {
    return is_subquery(node) || json_has(node, "type", "LIMIT_MODIFIER");
}

Status bounds_find(Session *session, json_t *tree, json_t **out, Error *err) {
    *out = NULL;
    if (!early_may_gain(session, tree) || !tree_has(tree, may_have_bounds)) return ST_OK;
    json_t *copy = json_deep_copy(tree);
    if (!session_keep_json(session, copy)) return error_nomem(err);
    Bounds bounds = {{session, .err = err}, .queries = 0};
    tree_walk(copy, visit_select, &bounds);
    if (!bounds.early.status) bound_first_rows(&bounds, copy);
    if (bounds.early.status || bounds.has_changed) *out = bounds.early.status ? tree : copy;
    return early_end(&bounds.early);
}

#include "engine/usage.h"

#include <strings.h>

#include "engine/tree.h"

typedef struct {
    Wanted *wanted;
    json_t *relations, *lone_names; /* a name that is both may mean a whole row */
    bool sees_all, unites_by_name;
    Status status;
    Error *err;
} Usage;

static void want(Usage *usage, const char *name) {
    if (name && !usage->status) usage->status = wanted_add(usage->wanted, name, usage->err);
}

static void remember(Usage *usage, json_t *list, json_t *name) {
    if (json_string_length(name) && json_array_append(list, name)) usage->sees_all = true;
}

static bool holds(const json_t *names, const char *name) {
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!strcasecmp(json_string_value(json_array_get(names, i)), name)) return true;
    return false;
}

bool usage_is_plain_star(const json_t *item) {
    return json_has(item, "class", "STAR") && !json_is_true(json_member(item, "columns")) &&
           !json_count(item, "exclude_list") && !json_count(item, "qualified_exclude_list") &&
           !json_count(item, "replace_list") && !json_count(item, "rename_list") &&
           !json_member(item, "expr");
}

bool usage_is_changing_star(const json_t *node) {
    return json_has(node, "class", "STAR") && !usage_is_plain_star(node);
}

static bool is_by_position(const json_t *node) {
    return words_have("STAR POSITIONAL_REFERENCE", json_text(node, "class"));
}

static bool is_by_name(const json_t *node) {
    return json_has(node, "class", "COLUMN_REF");
}

/* Whether rows and their order are the same whichever columns the node has. */
static bool ignores_columns(const json_t *node) {
    for (size_t i = 0; i < json_count(node, "modifiers"); i++) {
        const json_t *modifier = json_item(node, "modifiers", i);
        if (json_has(modifier, "type", "DISTINCT_MODIFIER")) return false;
        for (size_t k = 0; k < json_count(modifier, "orders"); k++) {
            const json_t *key = json_member(json_item(modifier, "orders", k), "expression");
            /* ALL, 1, #1 and 1 COLLATE NOCASE stand for whichever columns come first. */
            if (tree_has(key, is_by_position) || !tree_has(key, is_by_name)) return false;
        }
    }
    if (json_has(node, "type", "SET_OPERATION_NODE"))
        return json_has(node, "setop_type", "UNION_BY_NAME") &&
               json_is_true(json_member(node, "setop_all"));
    return json_has(node, "type", "SELECT_NODE") && !json_count(node, "group_expressions") &&
           json_has(node, "aggregate_handling", "STANDARD_HANDLING");
}

static bool visit(json_t *node, void *context);

/* A query that is read by name: its own stars pass columns on, and show none. */
static void walk_inner_query(Usage *usage, json_t *node) {
    if (!ignores_columns(node)) {
        tree_walk(node, visit, usage);
        return;
    }
    const char *key;
    json_t *member, *item;
    size_t i;
    usage->unites_by_name |= json_has(node, "type", "SET_OPERATION_NODE");
    json_object_foreach(node, key, member) {
        if (!strcmp(key, "left") || !strcmp(key, "right")) {
            walk_inner_query(usage, member);
        } else if (!strcmp(key, "children")) {
            json_array_foreach(member, i, item) walk_inner_query(usage, item);
        } else if (!strcmp(key, "select_list")) {
            json_array_foreach(member, i, item) if (!usage_is_plain_star(item))
                tree_walk(item, visit, usage);
        } else {
            tree_walk(member, visit, usage);
        }
    }
}

static bool visit_table(Usage *usage, json_t *table) {
    json_t *function = json_member(json_member(table, "function"), "function_name");
    const char *name = json_string_value(function);
    remember(usage, usage->relations, json_member(table, "alias"));
    remember(usage, usage->relations, function);
    usage->sees_all |=
        json_count(table, "column_name_alias") || json_has(table, "ref_type", "NATURAL");
    if (name)
        usage->sees_all |= strcasestr(name, "_schema") ||
                           (strncasecmp(name, "read_", 5) != 0 &&
                            !words_have("range generate_series unnest " FOREIGN_FUNCTION, name));
    for (size_t i = 0; i < json_count(table, "using_columns"); i++)
        want(usage, json_string_value(json_item(table, "using_columns", i)));
    if (!json_has(table, "type", "SUBQUERY")) return true;
    walk_inner_query(usage, json_member(json_member(table, "subquery"), "node"));
    return false;
}

static bool visit(json_t *node, void *context) {
    Usage *usage = context;
    const char *class = json_text(node, "class"), *type = json_text(node, "type");
    json_t *cte = json_member(node, "value");
    usage->sees_all |=
        words_have("STAR POSITIONAL_REFERENCE", class) || words_have("PIVOT SHOW_REF", type);
    for (size_t i = 0; i < json_count(node, "column_names"); i++)
        want(usage, json_string_value(json_item(node, "column_names", i)));
    if (json_count(node, "column_names") == 1)
        remember(usage, usage->lone_names, json_item(node, "column_names", 0));
    if (json_member(node, "key") && json_member(cte, "query")) {
        remember(usage, usage->relations, json_member(node, "key"));
        usage->sees_all |= json_count(cte, "aliases");
        walk_inner_query(usage, json_member(json_member(cte, "query"), "node"));
        return false;
    }
    return *class || !words_have("SUBQUERY TABLE_FUNCTION BASE_TABLE JOIN", type) ||
           visit_table(usage, node);
}

static void release_wanted(void *wanted) {
    wanted_free(wanted);
}

Status usage_narrow(Session *session, json_t *statement, Error *err) {
    Wanted *wanted = ARENA_NEW(&session->statement_arena, Wanted, 1);
    if (!wanted || !session_defer(session, release_wanted, wanted)) return error_nomem(err);
    Usage usage = {wanted, json_array(), json_array(), .err = err};
    tree_walk(statement, visit, &usage);
    for (size_t i = 0; !usage.sees_all && i < json_array_size(usage.relations); i++)
        usage.sees_all =
            holds(usage.lone_names, json_string_value(json_array_get(usage.relations, i)));
    json_decref(usage.relations);
    json_decref(usage.lone_names);
    /* A union by name needs the list, to refuse a variable that is off the grid. */
    bool narrows = session->engine->options.settings->enable_pushdown_projection;
    session->wanted = !usage.sees_all && (narrows || usage.unites_by_name) ? wanted : NULL;
    session->unites_by_name = usage.unites_by_name;
    return usage.status;
}

static bool shows_source(const json_t *node) {
    const json_t *item = json_item(node, "select_list", 0);
    return ignores_columns(node) && json_count(node, "select_list") == 1 &&
           usage_is_plain_star(item) && !*json_text(item, "relation_name") &&
           usage_is_source(json_member(node, "from_table"));
}

bool usage_is_source(const json_t *table) {
    return !json_count(table, "column_name_alias") &&
           (calls_array_reader(json_member(table, "function")) ||
            shows_source(json_member(json_member(table, "subquery"), "node")));
}

/* The probe selects nothing, and sources offer it only the columns that it still names. */
static Status plan_narrowly(Session *session, json_t *probe, Plan *out, Error *err) {
    TRY(usage_narrow(session, probe, err));
    session->probed = session->wanted;
    session->wanted = NULL;
    Status st = plan_of_tree(session, probe, out, err);
    session->probed = NULL;
    return st;
}

Status usage_plan_star(Session *session, const json_t *statement, Plan *out, Error *err) {
    if (!shows_source(json_member(statement, "node"))) return ST_UNSUPPORTED;
    json_t *probe = json_deep_copy(statement);
    if (!session_keep_json(session, probe) ||
        json_object_set_new(json_member(probe, "node"), "select_list",
                            json_pack("[o]", null_constant())))
        return error_nomem(err);
    Status st = plan_narrowly(session, probe, out, err);
    Call *call = session->calls;
    if (st == ST_NOMEM || st == ST_CANCELLED || (st && call && !call->collection)) return st;
    if (st || !call || call->next) return ST_UNSUPPORTED;
    Term *terms = ARENA_NEW(&session->statement_arena, Term, call->offer_count);
    const Term **items = ARENA_NEW(&session->statement_arena, const Term *, call->offer_count);
    if (!terms || !items) return error_nomem(err);
    for (size_t i = 0; i < call->offer_count; i++) {
        terms[i] = (Term){TERM_COLUMN, .size = 1, .call = call, .column = call->offers[i].column};
        items[i] = &terms[i];
    }
    out->outputs = (Terms){items, call->offer_count};
    return ST_OK;
}

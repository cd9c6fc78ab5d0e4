/* A JOIN of two plain array sources is replaced by one call, over scan/aligned.h. That call offers
 * each column under a name of its own, to which `alias.column` is changed, and under its plain name
 * where that was not ambiguous. So the rest of the query means what it did. */
#include "engine/aligned_joins.h"

#include <strings.h>

#include "engine/pushdown.h"
#include "engine/tree.h"
#include "engine/usage.h"
#include "scan/aligned.h"

/* Fewer rows are joined sooner than their keys are compared. */
enum { MANY_ROWS = 100000, MANY_ROWS_EACH = 4096 };

typedef struct {
    const char *alias;
    Call *call;
    uint32_t *columns;          /* in the order in which the new call has them */
    size_t column_count, first; /* `first` counts the columns before these */
} Side;

typedef struct {
    Session *session;
    Arena *arena;
    size_t tries;
    bool has_changed;
    Status status; /* of a failure that ends the statement */
    Error *err;
} Rewrite;

typedef struct {
    Rewrite *rewrite;
    json_t *node;  /* the JOIN */
    Side sides[2]; /* left and right */
    size_t key_count;
    const char *name; /* of the new call */
    Wanted used;      /* the names that the query has outside this join */
    size_t depth;     /* of subqueries, in a walk */
    bool changes, is_refused;
} Joining;

static const Offer *offer_named(const Side *side, const char *name) {
    for (size_t i = 0; i < side->call->offer_count; i++)
        if (side->call->offers[i].column != NO_COLUMN &&
            !strcasecmp(side->call->offers[i].name, name))
            return &side->call->offers[i];
    return NULL;
}

static size_t position_of(const Side *side, uint32_t column) {
    size_t position = 0;
    while (position < side->column_count && side->columns[position] != column) position++;
    return position;
}

static const char *own_name(const Joining *j, size_t position) {
    return arena_printf(j->rewrite->arena, "%s.%zu", j->name, position);
}

static Status find_call(Rewrite *rewrite, json_t *source, Call **out) {
    const char *alias = json_text(source, "alias");
    if ((*out = call_find(rewrite->session, alias)) && (*out)->is_join) return ST_OK;
    if (!usage_is_source(source)) return ST_UNSUPPORTED;
    json_t *probe =
        json_pack("{s:o}", "node", select_node(json_pack("[o]", null_constant()), source));
    if (!session_keep_json(rewrite->session, probe)) return error_nomem(rewrite->err);
    Plan plan;
    TRY(plan_of_tree(rewrite->session, probe, &plan, rewrite->err));
    if (!plan.is_simple || plan.scans->next || plan.scans->filters.count) return ST_UNSUPPORTED;
    *out = plan.scans->call;
    return ST_OK;
}

static Status read_side(Rewrite *rewrite, json_t *source, Side *side) {
    side->alias = source_name(source);
    TRY(find_call(rewrite, source, &side->call));
    if (side->call->collection->options.skips_errors) return ST_UNSUPPORTED;
    side->columns = ARENA_NEW(rewrite->arena, uint32_t, side->call->offer_count);
    return side->columns ? ST_OK : error_nomem(rewrite->err);
}

static bool add_key(Joining *j, const Offer *left, const Offer *right) {
    Side *sides = j->sides;
    if (!left || !right || j->key_count == MAX_RANK ||
        position_of(&sides[0], left->column) < j->key_count ||
        position_of(&sides[1], right->column) < j->key_count ||
        sides[0].call->collection->columns[left->column].type !=
            sides[1].call->collection->columns[right->column].type)
        return false;
    sides[0].columns[j->key_count] = left->column;
    sides[1].columns[j->key_count] = right->column;
    sides[0].column_count = sides[1].column_count = ++j->key_count;
    return true;
}

static const char *name_at(const json_t *reference, size_t index) {
    const char *name = json_string_value(json_item(reference, "column_names", index));
    return name ? name : "";
}

/* What a reference means, if it is a column of this side. */
static const Offer *offer_meant(const Side *side, const json_t *reference) {
    size_t count = json_count(reference, "column_names");
    bool may_be = count == 1 || (count == 2 && !strcasecmp(name_at(reference, 0), side->alias));
    return may_be ? offer_named(side, name_at(reference, count - 1)) : NULL;
}

static bool read_condition(Joining *j, const json_t *condition) {
    if (json_has(condition, "type", "COMPARE_EQUAL")) {
        const json_t *a = json_member(condition, "left"), *b = json_member(condition, "right");
        return add_key(j, offer_meant(&j->sides[0], a), offer_meant(&j->sides[1], b)) ||
               add_key(j, offer_meant(&j->sides[0], b), offer_meant(&j->sides[1], a));
    }
    bool is_read = json_has(condition, "type", "CONJUNCTION_AND");
    for (size_t i = 0; is_read && i < json_count(condition, "children"); i++)
        is_read = read_condition(j, json_item(condition, "children", i));
    return is_read;
}

static bool read_keys(Joining *j) {
    for (size_t i = 0; i < json_count(j->node, "using_columns"); i++) {
        const char *name = json_string_value(json_item(j->node, "using_columns", i));
        if (!add_key(j, offer_named(&j->sides[0], name), offer_named(&j->sides[1], name)))
            return false;
    }
    return j->key_count || read_condition(j, json_member(j->node, "condition"));
}

/* Lists, refusals and mixed units are left to the plain path. */
static bool add_used_columns(const Joining *j, Side *side) {
    const Call *call = side->call;
    for (const Offer *offer = call->offers; offer < call->offers + call->offer_count; offer++) {
        if (!wanted_has(&j->used, offer->name)) continue;
        if (offer->refusal) return false;
        if (offer->column == NO_COLUMN) continue;
        if (call->collection->columns[offer->column].is_list ||
            call_check_units(call, offer->column, NULL, 0, &(Error){{0}}))
            return false;
        if (position_of(side, offer->column) == side->column_count)
            side->columns[side->column_count++] = offer->column;
    }
    return true;
}

static void rename_reference(Joining *j, json_t *reference) {
    for (const Side *side = j->sides; side < j->sides + 2; side++) {
        if (!*side->alias || strcasecmp(name_at(reference, 0), side->alias) != 0) continue;
        const Offer *offer = offer_meant(side, reference);
        j->is_refused |= !offer || j->depth;
        if (j->is_refused || !j->changes || json_count(reference, "column_names") == 1) return;
        const char *name = own_name(j, side->first + position_of(side, offer->column));
        j->is_refused |=
            json_object_set_new(reference, "column_names", json_pack("[s]", name)) != 0;
        return;
    }
}

static void note_names(Joining *j, const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++)
        j->is_refused |= wanted_add(&j->used, json_string_value(json_array_get(names, i)),
                                    j->rewrite->err) != ST_OK;
}

/* Refuses what could tell the new call from the join: columns that are taken without a name. */
static bool visit_use(json_t *node, void *context) {
    Joining *j = context;
    if (node == j->node) return false;
    j->is_refused |=
        !j->depth && (words_have("STAR POSITIONAL_REFERENCE LAMBDA", json_text(node, "class")) ||
                      json_has(node, "type", "PIVOT") || json_has(node, "ref_type", "NATURAL"));
    if (!j->changes) note_names(j, json_member(node, "column_names"));
    if (!j->changes) note_names(j, json_member(node, "using_columns"));
    if (json_has(node, "class", "COLUMN_REF")) rename_reference(j, node);
    json_t *inner = json_member(node, "node");
    if (!inner) return true;
    j->depth++;
    tree_walk(inner, visit_use, j);
    j->depth--;
    return false;
}

static bool walk_uses(Joining *j, json_t *select) {
    const char *key;
    json_t *member;
    json_object_foreach(select, key, member) if (strcmp(key, "cte_map") != 0)
        tree_walk(member, visit_use, j);
    return !j->is_refused;
}

/* A selected column is known by its name to ORDER BY and to outer queries. */
static bool keep_item_names(json_t *select) {
    for (size_t i = 0; i < json_count(select, "select_list"); i++) {
        json_t *item = json_item(select, "select_list", i);
        if (json_count(item, "column_names") == 2 && !*json_text(item, "alias") &&
            json_object_set(item, "alias", json_item(item, "column_names", 1)))
            return false;
    }
    return true;
}

/* Keys are equal, so the main side's serve for both. */
static uint32_t joined_column(const Joining *j, const Side *side, size_t position) {
    return (uint32_t)(position < j->key_count ? position : side->first + position);
}

static bool make_offers(const Joining *j, Call *call) {
    const Side *sides = j->sides;
    size_t most = 1 + 2 * (sides[0].call->offer_count + sides[1].call->offer_count);
    Offer *next = call->offers = ARENA_NEW(j->rewrite->arena, Offer, most);
    if (!next) return false;
    *next++ = ROW_OFFER;
    for (const Side *side = sides; side < sides + 2; side++) {
        for (size_t i = 0; i < side->column_count; i++) {
            *next = (Offer){own_name(j, side->first + i), joined_column(j, side, i), NULL};
            if (!next++->name) return false;
        }
        for (size_t k = 0; k < side->call->offer_count; k++) {
            const Offer *offer = &side->call->offers[k];
            size_t i = position_of(side, offer->column);
            bool is_plain = !offer_named(&sides[side == sides], offer->name) ||
                            (side == sides && i < json_count(j->node, "using_columns"));
            if (i < side->column_count && is_plain)
                *next++ = (Offer){offer->name, joined_column(j, side, i), NULL};
        }
    }
    call->offer_count = (size_t)(next - call->offers);
    return true;
}

static Status open_join(Joining *j, Call *call) {
    Rewrite *rewrite = j->rewrite;
    bool is_left = json_has(j->node, "join_type", "LEFT");
    bool swaps =
        !is_left && j->sides[1].call->collection->rows > j->sides[0].call->collection->rows;
    Side *main = &j->sides[swaps], *other = &j->sides[!swaps];
    const Collection *c = main->call->collection;
    if (c->rows < MANY_ROWS || c->rows / c->count < MANY_ROWS_EACH) return ST_UNSUPPORTED;
    other->first = main->column_count;
    Join *join = ARENA_NEW(rewrite->arena, Join, 1);
    if (!join) return error_nomem(rewrite->err);
    *join = (Join){.key_count = j->key_count, .keeps_main_rows = is_left};
    for (size_t i = 0; i < SIDE_COUNT; i++) {
        const Side *side = i == MAIN_SIDE ? main : other;
        join->sides[i] = (JoinSide){side->call->collection, side->call->predicate, side->columns,
                                    side->column_count};
    }
    Collection *collection;
    TRY(aligned_open(join, &call->counters, rewrite->arena, &collection, rewrite->err));
    return call_adopt(call, collection, rewrite->err);
}

static Status replace_join(Joining *j, json_t *select) {
    Rewrite *rewrite = j->rewrite;
    Session *session = rewrite->session;
    json_t *node = j->node, *tree;
    if (!json_has(node, "ref_type", "REGULAR") || *json_text(node, "alias") ||
        !words_have("INNER LEFT", json_text(node, "join_type")) || json_member(node, "sample"))
        return ST_UNSUPPORTED;
    TRY(read_side(rewrite, json_member(node, "left"), &j->sides[0]));
    TRY(read_side(rewrite, json_member(node, "right"), &j->sides[1]));
    if (!read_keys(j) || !walk_uses(j, select) || !add_used_columns(j, &j->sides[0]) ||
        !add_used_columns(j, &j->sides[1]))
        return ST_UNSUPPORTED;
    j->name = arena_printf(rewrite->arena, JOINED_PREFIX "%zu", rewrite->tries++);
    Call *call = j->name ? call_create(session, j->name, true) : NULL;
    const char *sql = call ? arena_printf(rewrite->arena, "FROM " ARRAY_FUNCTION "('%s') \"%s\"",
                                          j->name, j->name)
                           : NULL;
    if (!sql) return error_nomem(rewrite->err);
    TRY(open_join(j, call));
    TRY(session_parse(session, sql, &tree, rewrite->err));
    j->changes = rewrite->has_changed = true;
    return session_keep_json(session, tree) && make_offers(j, call) && keep_item_names(select) &&
                   walk_uses(j, select) &&
                   tree_replace(node,
                                json_incref(json_member(json_member(tree, "node"), "from_table")))
               ? ST_OK
               : error_nomem(rewrite->err);
}

/* Inner joins go first, so that their results can be joined in turn. A file that cannot be read is
 * left for the plain path to report. */
static void replace_joins(Rewrite *rewrite, json_t *select, json_t *source) {
    if (!json_has(source, "type", "JOIN")) return;
    replace_joins(rewrite, select, json_member(source, "left"));
    replace_joins(rewrite, select, json_member(source, "right"));
    if (rewrite->status) return;
    Joining j = {rewrite, .node = source};
    Status st = replace_join(&j, select);
    wanted_free(&j.used);
    if (st == ST_NOMEM || st == ST_CANCELLED) rewrite->status = st;
}

static bool visit_select(json_t *node, void *rewrite) {
    replace_joins(rewrite, node, json_member(node, "from_table"));
    return true;
}

Status aligned_joins_rewrite(Session *session, json_t **tree, Plan *plan, const char **sql,
                             Error *err) {
    bool is_large = false;
    for (const PlannedScan *scan = plan->scans; scan; scan = scan->next)
        is_large |= scan->call->collection->rows >= MANY_ROWS;
    if (!is_large || !plan->scans->next) return ST_OK;
    json_t *copy = json_deep_copy(*tree);
    if (!session_keep_json(session, copy)) return error_nomem(err);
    Rewrite rewrite = {session, &session->statement_arena, .err = err};
    tree_walk(copy, visit_select, &rewrite);
    if (rewrite.status || !rewrite.has_changed) return rewrite.status;
    Plan joined;
    Status st = plan_of_tree(session, copy, &joined, err);
    if (st) return st == ST_NOMEM || st == ST_CANCELLED ? st : ST_OK;
    *tree = copy;
    *plan = joined;
    *sql = joined.sql;
    return pushdown_plan(plan, err);
}

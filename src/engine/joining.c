#include "engine/joining.h"

#include <strings.h>

#include "engine/keys.h"
#include "engine/pushdown.h"
#include "engine/scan_joins.h"
#include "engine/tree.h"
#include "engine/usage.h"

static const Offer *offer_named(const Side *side, const char *name) {
    for (size_t i = 0; i < side->call->offer_count; i++)
        if (side->call->offers[i].column != NO_COLUMN &&
            !strcasecmp(side->call->offers[i].name, name))
            return &side->call->offers[i];
    return NULL;
}

size_t side_position(const Side *side, uint32_t column) {
    size_t position = 0;
    while (position < side->column_count && side->columns[position] != column) position++;
    return position;
}

static const char *own_name(const Joining *j, size_t position) {
    return arena_printf(j->rewrite->arena, "%s.%zu", j->name, position);
}

/* Takes the items. */
static Status plan_selection(Early *early, json_t *items, json_t *source, Plan *out) {
    json_t *probe = json_pack("{s:o}", "node", select_node(items, source));
    if (!session_keep_json(early->session, probe)) return error_nomem(early->err);
    TRY(plan_of_tree(early->session, probe, out, early->err));
    return out->is_simple ? ST_OK : ST_UNSUPPORTED;
}

static Status find_call(Rewrite *rewrite, json_t *source, Call **out) {
    const char *alias = json_text(source, "alias");
    if ((*out = call_find(rewrite->early.session, alias)) && (*out)->is_join) return ST_OK;
    if (!usage_is_source(source)) return ST_UNSUPPORTED;
    Plan plan;
    TRY(plan_selection(&rewrite->early, json_pack("[o]", null_constant()), source, &plan));
    if (plan.scans->next || plan.scans->filters.count) return ST_UNSUPPORTED;
    *out = plan.scans->call;
    return ST_OK;
}

bool joining_is_worthwhile(const Collection *c) {
    enum { MANY_ROWS = 100000, MANY_ROWS_EACH = 4096 };
    return c->rows >= MANY_ROWS && c->rows / c->count >= MANY_ROWS_EACH;
}

Status joining_take_call(Joining *j, Side *side, Call *call) {
    side->call = call;
    side->columns = ARENA_NEW(j->rewrite->arena, uint32_t, call->offer_count);
    side->targets = ARENA_NEW(j->rewrite->arena, uint32_t, call->offer_count);
    return side->columns && side->targets ? ST_OK : error_nomem(j->rewrite->early.err);
}

Status joining_read_source(Joining *j, json_t *source, Side *side) {
    Call *call;
    TRY(find_call(j->rewrite, source, &call));
    if (call->collection->options.skips_errors || call->collection->joined) return ST_UNSUPPORTED;
    side->alias = source_name(source);
    return joining_take_call(j, side, call);
}

static const char *name_at(const json_t *reference, size_t index) {
    const char *name = json_string_value(json_item(reference, "column_names", index));
    return name ? name : "";
}

const Offer *side_offer(const Side *side, const json_t *reference) {
    size_t count = json_count(reference, "column_names");
    bool may_be = count == 1 || (count == 2 && !strcasecmp(name_at(reference, 0), side->alias));
    return may_be ? offer_named(side, name_at(reference, count - 1)) : NULL;
}

static bool read_condition(const json_t *condition, bool (*add)(void *, json_t *, json_t *),
                           void *context) {
    if (json_has(condition, "type", "COMPARE_EQUAL"))
        return add(context, json_member(condition, "left"), json_member(condition, "right"));
    bool is_read = json_has(condition, "type", "CONJUNCTION_AND");
    for (size_t i = 0; is_read && i < json_count(condition, "children"); i++)
        is_read = read_condition(json_item(condition, "children", i), add, context);
    return is_read;
}

bool joining_read_equalities(const Joining *j, bool (*add)(void *, json_t *, json_t *),
                             void *context) {
    size_t count = json_count(j->node, "using_columns");
    for (size_t i = 0; i < count; i++) {
        json_t *column = column_reference(json_item(j->node, "using_columns", i));
        if (!session_keep_json(j->rewrite->early.session, column) || !add(context, column, column))
            return false;
    }
    return count || read_condition(json_member(j->node, "condition"), add, context);
}

Status joining_read_terms(const Joining *j, json_t *source, json_t *operands, Terms *out) {
    Plan plan;
    TRY(plan_selection(&j->rewrite->early, json_incref(operands), source, &plan));
    *out = plan.outputs;
    return out->count == json_array_size(operands) ? ST_OK : ST_UNSUPPORTED;
}

Status joining_compute_key(const Joining *j, Call *call, const Term *key, Expression **out) {
    TRY(evaluator_create(call, key, EVALUATE_REAL, out, j->rewrite->early.err));
    Predicate asking = {PREDICATE_EXPRESSION, .expression = *out};
    return *out && evaluates_cheaply(call->collection, &asking) ? ST_OK : ST_UNSUPPORTED;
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
        if (side_position(side, offer->column) == side->column_count)
            side->columns[side->column_count++] = offer->column;
    }
    return true;
}

static void rename_reference(Joining *j, json_t *reference) {
    for (const Side *side = j->sides; side < j->sides + 2; side++) {
        if (!*side->alias || strcasecmp(name_at(reference, 0), side->alias) != 0) continue;
        const Offer *offer = side_offer(side, reference);
        j->is_refused |= !offer || j->depth;
        if (j->is_refused || !j->changes || json_count(reference, "column_names") == 1) return;
        const char *name = own_name(j, side->first + side_position(side, offer->column));
        j->is_refused |=
            json_object_set_new(reference, "column_names", json_pack("[s]", name)) != 0;
        return;
    }
}

static void note_names(Joining *j, const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++)
        j->is_refused |= wanted_add(&j->used, json_string_value(json_array_get(names, i)),
                                    j->rewrite->early.err) != ST_OK;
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

bool joining_read_uses(Joining *j, json_t *select) {
    return walk_uses(j, select) && add_used_columns(j, &j->sides[0]) &&
           add_used_columns(j, &j->sides[1]);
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

static bool make_offers(const Joining *j, Call *call, uint32_t required) {
    const Side *sides = j->sides;
    size_t most = 2 + 2 * (sides[0].call->offer_count + sides[1].call->offer_count);
    Offer *next = call->offers = ARENA_NEW(j->rewrite->arena, Offer, most);
    if (!next) return false;
    *next++ = ROW_OFFER;
    if (required != NO_COLUMN) *next++ = (Offer){j->name, required, NULL};
    for (const Side *side = sides; side < sides + 2; side++) {
        for (size_t i = 0; i < side->column_count; i++) {
            *next = (Offer){own_name(j, side->first + i), side->targets[i], NULL};
            if (!next++->name) return false;
        }
        for (size_t k = 0; k < side->call->offer_count; k++) {
            const Offer *offer = &side->call->offers[k];
            size_t i = side_position(side, offer->column);
            bool is_plain = !offer_named(&sides[side == sides], offer->name) ||
                            (side == sides && i < json_count(j->node, "using_columns"));
            if (i < side->column_count && is_plain)
                *next++ = (Offer){offer->name, side->targets[i], NULL};
        }
    }
    call->offer_count = (size_t)(next - call->offers);
    return true;
}

Status joining_create_call(Joining *j, Call **out) {
    Rewrite *rewrite = j->rewrite;
    j->name = arena_printf(rewrite->arena, JOINED_PREFIX "%zu", rewrite->tries++);
    *out = j->name ? call_create(rewrite->early.session, j->name, true) : NULL;
    return *out ? ST_OK : error_nomem(rewrite->early.err);
}

#define CALL ARRAY_FUNCTION "('%1$s')"

Status joining_replace(Joining *j, json_t *select, Call *call, uint32_t required) {
    Rewrite *rewrite = j->rewrite;
    json_t *tree;
    const char *sql = arena_printf(rewrite->arena,
                                   required == NO_COLUMN ? "FROM " CALL " \"%1$s\""
                                                         : "FROM (FROM " CALL
                                                           " WHERE \"%1$s\" IS NOT NULL) \"%1$s\"",
                                   j->name);
    TRY(early_fill_in(&rewrite->early, sql, (Parts){0}, &tree));
    j->changes = rewrite->has_changed = true;
    return make_offers(j, call, required) && keep_item_names(select) && walk_uses(j, select) &&
                   tree_replace(j->node,
                                json_incref(json_member(json_member(tree, "node"), "from_table")))
               ? ST_OK
               : error_nomem(rewrite->early.err);
}

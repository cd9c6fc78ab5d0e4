/* A JOIN of two array sources on their coordinates, over scan/aligned.h. */
#include "engine/joining.h"
#include "engine/tree.h"
#include "scan/aligned.h"

typedef struct {
    Joining *joining;
    json_t *operands[2][MAX_RANK];
    Expression *computed[2][MAX_RANK]; /* on both sides, or on neither */
    size_t count;
} Keys;

typedef struct {
    const Side *side;
    const Offer *offer;
    bool is_refused;
} Operand;

static bool find_column(json_t *node, void *context) {
    Operand *operand = context;
    if (!json_has(node, "class", "COLUMN_REF")) return true;
    const Offer *offer = side_offer(operand->side, node);
    operand->is_refused |= !offer || (operand->offer && operand->offer->column != offer->column);
    operand->offer = offer;
    return false;
}

/* The one column of the side that an operand reads, unless that is a key already; or NULL. */
static const Offer *key_column(const Side *side, json_t *node) {
    Operand operand = {side, NULL, false};
    tree_walk(node, find_column, &operand);
    return operand.offer && !operand.is_refused &&
                   side_position(side, operand.offer->column) == side->column_count
               ? operand.offer
               : NULL;
}

static bool add_key(Keys *keys, json_t *left, json_t *right) {
    Side *sides = keys->joining->sides;
    const Offer *offers[] = {key_column(&sides[0], left), key_column(&sides[1], right)};
    if (!offers[0] || !offers[1] || keys->count == MAX_RANK) return false;
    for (size_t i = 0; i < 2; i++) {
        sides[i].columns[sides[i].column_count++] = offers[i]->column;
        keys->operands[i][keys->count] = i ? right : left;
    }
    return ++keys->count;
}

static bool add_equality(void *keys, json_t *a, json_t *b) {
    return add_key(keys, a, b) || add_key(keys, b, a);
}

static Type column_type(const Side *side, size_t k) {
    return side->call->collection->columns[side->columns[k]].type;
}

/* Unless it is two columns of one type, both of its sides become reals. */
static Status compute_key(Keys *keys, size_t k) {
    Joining *j = keys->joining;
    if (json_has(keys->operands[0][k], "class", "COLUMN_REF") &&
        json_has(keys->operands[1][k], "class", "COLUMN_REF") &&
        column_type(&j->sides[0], k) == column_type(&j->sides[1], k))
        return ST_OK;
    Terms terms[2];
    for (size_t i = 0; i < 2; i++) {
        json_t *operand = json_pack("[O]", keys->operands[i][k]);
        if (!session_keep_json(j->rewrite->early.session, operand))
            return error_nomem(j->rewrite->early.err);
        TRY(joining_read_terms(j, json_member(j->node, i ? "right" : "left"), operand, &terms[i]));
    }
    const Term *a = *terms[0].items, *b = *terms[1].items;
    if (!(term_is_real(a) && term_is_real(b)) && !(term_is_integer(a) && term_is_integer(b)) &&
        !(term_is_instant(a) && term_is_instant(b)))
        return ST_UNSUPPORTED;
    TRY(joining_compute_key(j, j->sides[0].call, a, &keys->computed[0][k]));
    return joining_compute_key(j, j->sides[1].call, b, &keys->computed[1][k]);
}

static Status open_join(const Keys *keys, Call *call) {
    Joining *j = keys->joining;
    Rewrite *rewrite = j->rewrite;
    bool is_left = json_has(j->node, "join_type", "LEFT");
    bool swaps =
        !is_left && j->sides[1].call->collection->rows > j->sides[0].call->collection->rows;
    Side *main = &j->sides[swaps], *other = &j->sides[!swaps];
    if (!joining_is_worthwhile(main->call->collection)) return ST_UNSUPPORTED;
    other->first = main->column_count;
    Join *join = ARENA_NEW(rewrite->arena, Join, 1);
    if (!join) return error_nomem(rewrite->early.err);
    *join = (Join){.key_count = keys->count, .keeps_main_rows = is_left};
    for (size_t i = 0; i < SIDE_COUNT; i++) {
        const Side *side = i == MAIN_SIDE ? main : other;
        join->sides[i] = (JoinSide){side->call->collection, side->call->plan.predicate,
                                    side->columns, .column_count = side->column_count};
        memcpy((void *)join->sides[i].computed, (const void *)keys->computed[side - j->sides],
               sizeof *keys->computed);
        /* Where keys are equal, the main side's serve for both. */
        for (size_t k = 0; k < side->column_count; k++)
            side->targets[k] =
                (uint32_t)(k < keys->count && !keys->computed[0][k] ? k : side->first + k);
    }
    Collection *collection;
    TRY(aligned_open(join, &call->counters, rewrite->arena, &collection, rewrite->early.err));
    return call_adopt(call, collection, rewrite->early.err);
}

Status aligned_join_replace(Joining *j, json_t *select) {
    Keys keys = {j, .count = 0};
    if (!joining_read_equalities(j, add_equality, &keys) || !joining_read_uses(j, select))
        return ST_UNSUPPORTED;
    for (size_t k = 0; k < keys.count; k++) TRY(compute_key(&keys, k));
    Call *call;
    TRY(joining_create_call(j, &call));
    TRY(open_join(&keys, call));
    return joining_replace(j, select, call, NO_COLUMN);
}

/* A JOIN of two array sources on their coordinates, over scan/aligned.h. */
#include "engine/joining.h"
#include "engine/tree.h"
#include "scan/aligned.h"

static bool add_key(Side *sides, const Offer *left, const Offer *right) {
    size_t count = sides[0].column_count;
    if (!left || !right || count == MAX_RANK || side_position(&sides[0], left->column) < count ||
        side_position(&sides[1], right->column) < count ||
        sides[0].call->collection->columns[left->column].type !=
            sides[1].call->collection->columns[right->column].type)
        return false;
    sides[0].columns[sides[0].column_count++] = left->column;
    sides[1].columns[sides[1].column_count++] = right->column;
    return true;
}

static bool add_equality(void *context, json_t *a, json_t *b) {
    Side *sides = context;
    return add_key(sides, side_offer(&sides[0], a), side_offer(&sides[1], b)) ||
           add_key(sides, side_offer(&sides[0], b), side_offer(&sides[1], a));
}

static Status open_join(Joining *j, size_t key_count, Call *call) {
    Rewrite *rewrite = j->rewrite;
    bool is_left = json_has(j->node, "join_type", "LEFT");
    bool swaps =
        !is_left && j->sides[1].call->collection->rows > j->sides[0].call->collection->rows;
    Side *main = &j->sides[swaps], *other = &j->sides[!swaps];
    if (!joining_is_worthwhile(main->call->collection)) return ST_UNSUPPORTED;
    other->first = main->column_count;
    Join *join = ARENA_NEW(rewrite->arena, Join, 1);
    if (!join) return error_nomem(rewrite->early.err);
    *join = (Join){.key_count = key_count, .keeps_main_rows = is_left};
    for (size_t i = 0; i < SIDE_COUNT; i++) {
        const Side *side = i == MAIN_SIDE ? main : other;
        join->sides[i] = (JoinSide){side->call->collection, side->call->plan.predicate,
                                    side->columns, side->column_count};
        /* Keys are equal, so the main side's serve for both. */
        for (size_t k = 0; k < side->column_count; k++)
            side->targets[k] = (uint32_t)(k < key_count ? k : side->first + k);
    }
    Collection *collection;
    TRY(aligned_open(join, &call->counters, rewrite->arena, &collection, rewrite->early.err));
    return call_adopt(call, collection, rewrite->early.err);
}

Status aligned_join_replace(Joining *j, json_t *select) {
    if (!joining_read_equalities(j, add_equality, j->sides)) return ST_UNSUPPORTED;
    size_t key_count = j->sides[0].column_count;
    if (!joining_read_uses(j, select)) return ST_UNSUPPORTED;
    Call *call;
    TRY(joining_create_call(j, &call));
    TRY(open_join(j, key_count, call));
    return joining_replace(j, select, call, NO_COLUMN);
}

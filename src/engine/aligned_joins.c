/* A JOIN of two array sources on their coordinates, over scan/aligned.h. */
#include "engine/joining.h"
#include "engine/keys.h"
#include "engine/tree.h"
#include "scan/aligned.h"

static Type column_type(const Side *side, const Term *column) {
    return side->call->collection->columns[column->column].type;
}

static bool compare_as_reals(const Term *a, const Term *b) {
    return (term_is_real(a) && term_is_real(b)) || (term_is_integer(a) && term_is_integer(b)) ||
           (term_is_instant(a) && term_is_instant(b));
}

/* Unless it is two columns of one type, both of its operands become reals. */
static Status read_key(Joining *j, const Terms *operands, size_t k, JoinSide **sides) {
    const Term *a = operands[0].items[k], *b = operands[1].items[k];
    if (!a || !b) return ST_UNSUPPORTED;
    bool is_plain = a->kind == TERM_COLUMN && b->kind == TERM_COLUMN &&
                    column_type(&j->sides[0], a) == column_type(&j->sides[1], b);
    if (!is_plain && !compare_as_reals(a, b)) return ST_UNSUPPORTED;
    for (size_t i = 0; i < 2; i++) {
        Expression **computed = &sides[i]->computed[k];
        const Term *operand = operands[i].items[k];
        if (!is_plain) TRY(cheap_reals(j->sides[i].call, operand, computed, j->rewrite->early.err));
        if ((*computed && (*computed)->column_count > 1) ||
            !side_add_key(&j->sides[i], *computed ? *(*computed)->columns : operand->column))
            return ST_UNSUPPORTED;
    }
    return ST_OK;
}

/* Where keys are equal, the main side's serve for both. */
static void take_columns(Join *join, size_t which, Side *side) {
    JoinSide *own = &join->sides[which];
    size_t first = which == MAIN_SIDE ? 0 : join->sides[MAIN_SIDE].column_count;
    own->collection = side->call->collection;
    own->predicate = side->call->plan.predicate;
    own->columns = side->columns;
    own->column_count = side->column_count;
    for (size_t k = 0; k < side->column_count; k++)
        side->targets[k] = (uint32_t)(k < join->key_count && !own->computed[k] ? k : first + k);
}

Status aligned_join_replace(Joining *j) {
    Early *early = &j->rewrite->early;
    bool is_inner = joining_is_inner(j);
    size_t main =
        is_inner && j->sides[1].call->collection->rows > j->sides[0].call->collection->rows;
    if (!json_array_size(j->operands[0]) || (!is_inner && j->sides[1].filters.count) ||
        !joining_is_worthwhile(j->sides[main].call->collection))
        return ST_UNSUPPORTED;
    Join *join = ARENA_NEW(j->rewrite->arena, Join, 1);
    if (!join) return error_nomem(early->err);
    *join = (Join){.key_count = json_array_size(j->operands[0]), .keeps_main_rows = !is_inner};
    JoinSide *sides[] = {&join->sides[main], &join->sides[!main]};
    Terms operands[2];
    for (size_t i = 0; i < 2; i++)
        TRY(side_read_terms(early, &j->sides[i], j->operands[i], &operands[i]));
    for (size_t k = 0; k < join->key_count; k++) TRY(read_key(j, operands, k, sides));
    if (!joining_read_uses(j)) return ST_UNSUPPORTED;
    take_columns(join, MAIN_SIDE, &j->sides[main]);
    take_columns(join, OTHER_SIDE, &j->sides[!main]);
    Call *call;
    Collection *collection;
    TRY(joining_create_call(j, CALL_ALIGNED, &call));
    TRY(aligned_open(join, &call->counters, j->rewrite->arena, &collection, early->err));
    TRY(call_adopt(call, collection, early->err));
    return joining_replace(j, call, NO_COLUMN);
}

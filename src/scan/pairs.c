/* Where each key rises or falls along one axis, a member's rows fill a box of keys. Two members
 * then match cell by cell if their keys are equal, and nowhere if their boxes lie apart. */
#include <math.h>
#include <sodium.h>
#include <stdlib.h>

#include "scan/aligned.h"
#include "scan/prune.h"

enum { LONGEST_KEY = 8 << 20 };

typedef struct {
    size_t side, member;
    bool has_rows;
    Axes keyed_axes;
    uint8_t digest[crypto_generichash_BYTES]; /* of the keys, and of the order of their axes */
    Range *ranges;                            /* of each key */
} Survey;

typedef struct {
    Reader reader;
    Arena scratch, kept;
} Lane;

typedef struct {
    const Join *join;
    ScanPlan plans[SIDE_COUNT]; /* of the keys alone */
    Survey *surveys;            /* the other side's come first */
    size_t count;
    Lane *lanes;
    Arena arena;
} Pairing;

static bool is_monotonic(const Values *key) {
    int direction = 0;
    for (size_t i = 0; i < key->count; i++) {
        Scalar cell = values_get(key, i);
        if ((key->valid && !key->valid[i]) || (type_is_float(key->type) && isnan(cell.f)))
            return false;
        if (!i) continue;
        int step = scalar_compare(key->type, values_get(key, i - 1), cell);
        if (!step || (direction && (step < 0) != (direction < 0))) return false;
        direction = step;
    }
    return true;
}

static bool keep_text(Text *text, Arena *arena) {
    Text borrowed = *text;
    return text_copy(arena, text_data(&borrowed), borrowed.size, text);
}

static Status survey_key(Block *block, size_t k, Expression *computed, Survey *survey, Arena *kept,
                         Buffer *bytes, Error *err) {
    const ScanPlan *plan = block->part->plan;
    Axes axes = block->part->slots[plan->slot_of_column[plan->columns[k]]].axes;
    if ((axes & (axes - 1)) || axes_cells(&block->box, axes) > LONGEST_KEY) return ST_UNSUPPORTED;
    Cells reals;
    const Cells *key = &reals;
    TRY(computed ? block_evaluate(block, computed, &reals, err)
                 : block_column(block, plan->columns[k], &key, err));
    if (!is_monotonic(&key->values)) return ST_UNSUPPORTED;
    buffer_le(bytes, axes ? (uint64_t)__builtin_popcount(survey->keyed_axes & (axes - 1)) : 0, 1);
    values_append_bytes(&key->values, 0, key->values.count, bytes);
    Range *range = &survey->ranges[k];
    range_include(range, &key->values);
    /* Past this, different integers give one real. */
    if (computed && MAX(-range->min.f, range->max.f) >= 0x1p53) return ST_UNSUPPORTED;
    if (type_is_text(key->values.type) &&
        !(keep_text(&range->min.text, kept) && keep_text(&range->max.text, kept)))
        return error_nomem(err);
    return buffer_status(bytes, err);
}

static Status survey_part(const JoinSide *side, Part *part, Lane *lane, Survey *survey,
                          Error *err) {
    TRY(part_open(part, &lane->reader, &lane->scratch, err));
    if (!(survey->has_rows = part->block_count)) return ST_OK;
    survey->keyed_axes = part->used_axes;
    if (part->dataset->shares_chunks ||
        (survey->side == OTHER_SIDE && part->used_axes != part->axes))
        return ST_UNSUPPORTED;
    Block block = {.part = part, .reader = &lane->reader, .arena = &lane->scratch};
    TRY(block_start(&block, &part->grid, err));
    if (!(survey->ranges = ARENA_NEW(&lane->kept, Range, part->plan->column_count)))
        return error_nomem(err);
    Buffer bytes = {0};
    Status st = ST_OK;
    for (size_t k = 0; !st && k < part->plan->column_count; k++)
        st = survey_key(&block, k, side->computed[k], survey, &lane->kept, &bytes, err);
    crypto_generichash(survey->digest, sizeof survey->digest, bytes.data, bytes.size, NULL, 0);
    buffer_free(&bytes);
    return st;
}

static Status survey_member(void *context, size_t item, size_t lane_number, Error *err) {
    Pairing *p = context;
    Lane *lane = &p->lanes[lane_number];
    Survey *survey = &p->surveys[item];
    Part part = {&p->plans[survey->side], survey->member, .lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(access_check_cancelled(part.plan->collection->options.access, err));
    arena_reset(&lane->scratch);
    Status st = survey_part(&p->join->sides[survey->side], &part, lane, survey, err);
    lane->reader.source = NULL;
    part_free(&part);
    return st;
}

static Status list_members(Pairing *p, size_t side, Error *err) {
    const JoinSide *own = &p->join->sides[side];
    const Collection *c = own->collection;
    p->plans[side] = (ScanPlan){own->collection, own->columns, .column_count = p->join->key_count};
    TRY(plan_assign_slots(&p->plans[side], &p->arena, err));
    uint8_t *alive;
    TRY(prune_collection(c, own->predicate, &p->arena, &alive, err));
    for (size_t i = 0; i < c->count; i++) {
        if (!alive[i]) continue;
        if (c->table.layouts[i]->grid.ragged) return ST_UNSUPPORTED;
        p->surveys[p->count++] = (Survey){side, .member = i};
    }
    return ST_OK;
}

typedef struct {
    size_t key;
    Type type;
} Order;

static int compare_starts(const void *a, const void *b, void *context) {
    const Order *order = context;
    return scalar_compare(order->type, (*(const Survey *const *)a)->ranges[order->key].min,
                          (*(const Survey *const *)b)->ranges[order->key].min);
}

/* Whether some key, such as the time, sets all of the boxes apart. */
static bool lie_apart(const Join *join, const Survey **boxes, size_t count) {
    const JoinSide *side = &join->sides[MAIN_SIDE];
    for (size_t k = 0; k < join->key_count; k++) {
        Order order = {k, side->computed[k] ? TYPE_F64
                                            : side->collection->columns[side->columns[k]].type};
        qsort_r((void *)boxes, count, sizeof(Survey *), compare_starts, &order);
        size_t i = 1;
        while (i < count &&
               scalar_compare(order.type, boxes[i - 1]->ranges[k].max, boxes[i]->ranges[k].min) < 0)
            i++;
        if (i >= count) return true;
    }
    return false;
}

static Status match(Pairing *p, Map *by_digest, Pair *pairs, size_t *count, Error *err) {
    const Survey **boxes = ARENA_NEW(&p->arena, const Survey *, p->count);
    if (!boxes) return error_nomem(err);
    size_t box_count = 0;
    for (Survey *survey = p->surveys; survey < p->surveys + p->count; survey++) {
        if (!survey->has_rows) continue;
        MapSlot *slot = map_put(by_digest, NULL, survey->digest, sizeof survey->digest);
        if (!slot) return error_nomem(err);
        if (!slot->value) boxes[box_count++] = slot->value = survey;
        const Survey *first = slot->value;
        if (survey->side == MAIN_SIDE && first->side == OTHER_SIDE)
            pairs[(*count)++] = (Pair){{survey->member, first->member}, survey->keyed_axes};
        else if (survey->side == MAIN_SIDE ? p->join->keeps_main_rows : first != survey)
            return ST_UNSUPPORTED;
    }
    return *count && lie_apart(p->join, boxes, box_count) ? ST_OK : ST_UNSUPPORTED;
}

Status pairs_find(const Join *join, Arena *arena, const Pair **out, size_t *count, Error *err) {
    const Collection *main = join->sides[MAIN_SIDE].collection;
    size_t lanes = pool_size(main->pool);
    Pairing p = {.join = join};
    p.surveys =
        ARENA_NEW(&p.arena, Survey, main->count + join->sides[OTHER_SIDE].collection->count);
    p.lanes = ARENA_NEW(&p.arena, Lane, lanes);
    Pair *pairs = ARENA_NEW(arena, Pair, main->count);
    Map by_digest = {0};
    *out = pairs;
    *count = 0;
    Status st =
        p.surveys && p.lanes && pairs ? list_members(&p, OTHER_SIDE, err) : error_nomem(err);
    if (!st) st = list_members(&p, MAIN_SIDE, err);
    if (!st) st = pool_for(main->pool, p.count, survey_member, &p, err);
    if (!st) st = match(&p, &by_digest, pairs, count, err);
    map_free(&by_digest);
    for (size_t i = 0; p.lanes && i < lanes; i++) {
        reader_free(&p.lanes[i].reader);
        arena_free(&p.lanes[i].scratch);
        arena_free(&p.lanes[i].kept);
    }
    for (size_t side = 0; side < SIDE_COUNT; side++) wanted_free(&p.plans[side].wanted);
    arena_free(&p.arena);
    return st;
}

/* Where each key rises or falls along one axis, a member's rows fill a box of keys. Two members
 * then match cell by cell where their boxes meet, if each key has the same run of values there. */
#include <math.h>
#include <sodium.h>
#include <stdlib.h>

#include "scan/aligned.h"
#include "scan/prune.h"

enum { LONGEST_KEY = 8 << 20, ROWS_WORTH_A_PAIR = 2048 };

/* Members mostly repeat their coordinates, and then share this. */
typedef struct {
    uint8_t digest[crypto_generichash_BYTES];
    Range range;
    Values values; /* without data, once there is no room to keep them */
} Key;

typedef struct {
    size_t side, member;
    uint64_t rows;
    const Key **keys;
    uint8_t axes[MAX_RANK]; /* of each key */
} Survey;

typedef struct {
    Reader reader;
    Map keys; /* by digest */
    Arena scratch, kept;
} Lane;

/* The last two keys that were laid side by side. */
typedef struct {
    const Key *keys[SIDE_COUNT];
    Overlap overlap;
} Memo;

typedef struct {
    const Join *join;
    ScanPlan plans[SIDE_COUNT]; /* of the keys alone */
    Survey *surveys;            /* the other side's come first */
    size_t count;
    Lane *lanes;
    Arena arena;

    Memo memos[MAX_RANK];
    Arena *lasting; /* holds the pairs */
    Pair *pairs;
    size_t pair_count;
    uint64_t tries;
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

static bool keep_key(Key *key, const Values *values, bool has_room, Arena *kept) {
    bool is_text = type_is_text(values->type);
    range_include(&key->range, values);
    key->values = (Values){values->type, .count = values->count};
    if (has_room && !(key->values.data =
                          arena_copy(kept, values->data, values->count * type_size(values->type))))
        return false;
    for (size_t i = 0; has_room && is_text && i < values->count; i++)
        if (!keep_text((Text *)key->values.data + i, kept)) return false;
    return !is_text ||
           (keep_text(&key->range.min.text, kept) && keep_text(&key->range.max.text, kept));
}

static Status intern_key(const Collection *c, Lane *lane, const Values *values, const Key **out,
                         Error *err) {
    Key key = {0};
    Buffer bytes = {0};
    buffer_le(&bytes, values->type, 1);
    values_append_bytes(values, 0, values->count, &bytes);
    crypto_generichash(key.digest, sizeof key.digest, bytes.data, bytes.size, NULL, 0);
    Status st = buffer_status(&bytes, err);
    buffer_free(&bytes);
    TRY(st);
    MapSlot *slot = map_put(&lane->keys, &lane->kept, key.digest, sizeof key.digest);
    bool has_room =
        lane->kept.reserved < (c->options.settings->vm_memory_size << 20) / 16 / pool_size(c->pool);
    if (slot && !slot->value && keep_key(&key, values, has_room, &lane->kept))
        slot->value = arena_copy(&lane->kept, &key, sizeof key);
    return slot && (*out = slot->value) ? ST_OK : error_nomem(err);
}

static Status survey_key(Block *block, size_t k, Expression *computed, Lane *lane, Survey *survey,
                         Error *err) {
    const ScanPlan *plan = block->part->plan;
    Axes axes = block->part->slots[plan->slot_of_column[plan->columns[k]]].axes;
    if ((axes & (axes - 1)) || axes_cells(&block->box, axes) > LONGEST_KEY) return ST_UNSUPPORTED;
    survey->axes[k] = axes ? (uint8_t)__builtin_ctz(axes) : NO_AXIS;
    Cells reals;
    const Cells *key = &reals;
    TRY(computed ? block_evaluate(block, computed, &reals, err)
                 : block_column(block, plan->columns[k], &key, err));
    if (!is_monotonic(&key->values)) return ST_UNSUPPORTED;
    TRY(intern_key(plan->collection, lane, &key->values, &survey->keys[k], err));
    const Range *range = &survey->keys[k]->range;
    /* Past this, different integers give one real. */
    return computed && MAX(-range->min.f, range->max.f) >= 0x1p53 ? ST_UNSUPPORTED : ST_OK;
}

static Status survey_part(const JoinSide *side, Part *part, Lane *lane, Survey *survey,
                          Error *err) {
    TRY(part_open(part, &lane->reader, &lane->scratch, err));
    if (!part->block_count) return ST_OK;
    survey->rows = box_cells(&part->grid);
    if (part->dataset->shares_chunks ||
        (survey->side == OTHER_SIDE && part->used_axes != part->axes))
        return ST_UNSUPPORTED;
    Block block = {.part = part, .reader = &lane->reader, .arena = &lane->scratch};
    TRY(block_start(&block, &part->grid, err));
    if (!(survey->keys = ARENA_NEW(&lane->kept, const Key *, part->plan->column_count)))
        return error_nomem(err);
    for (size_t k = 0; k < part->plan->column_count; k++)
        TRY(survey_key(&block, k, side->computed[k], lane, survey, err));
    return ST_OK;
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

static bool lies_before(const Key *a, const Key *b) {
    return scalar_compare(a->values.type, a->range.max, b->range.min) < 0;
}

static int compare_starts(const void *a, const void *b, void *k) {
    const Key *first = (*(const Survey *const *)a)->keys[*(size_t *)k],
              *second = (*(const Survey *const *)b)->keys[*(size_t *)k];
    return scalar_compare(first->values.type, first->range.min, second->range.min);
}

/* Sorts the boxes by a key that sets them all apart, such as the time, and gives it; or else the
 * count of keys. */
static size_t sort_apart(const Join *join, const Survey **boxes, size_t count) {
    for (size_t k = 0; k < join->key_count; k++) {
        qsort_r((void *)boxes, count, sizeof(Survey *), compare_starts, &k);
        size_t i = 1;
        while (i < count && lies_before(boxes[i - 1]->keys[k], boxes[i]->keys[k])) i++;
        if (i >= count) return k;
    }
    return join->key_count;
}

/* The position of a cell in a key; its count if there is none. */
static size_t find_cell(const Values *key, Scalar cell) {
    bool falls = scalar_compare(key->type, values_get(key, 0), values_get(key, key->count - 1)) > 0;
    for (size_t low = 0, high = key->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        int order = scalar_compare(key->type, values_get(key, middle), cell);
        if (!order) return middle;
        if ((order < 0) != falls)
            low = middle + 1;
        else
            high = middle;
    }
    return key->count;
}

static bool same_key(const Key *a, const Key *b) {
    return a && !memcmp(a->digest, b->digest, sizeof a->digest);
}

/* False unless the cells that both keys have are one run in each, or none. */
static bool find_run(const Key *const *keys, Overlap *out) {
    size_t few = keys[OTHER_SIDE]->values.count < keys[MAIN_SIDE]->values.count;
    const Values *shorter = &keys[few]->values, *longer = &keys[!few]->values;
    *out = (Overlap){.count = same_key(keys[0], keys[1]) ? shorter->count : 0};
    if (out->count || !shorter->data || !longer->data) return out->count;
    for (size_t i = 0; i < shorter->count; i++) {
        size_t found = find_cell(longer, values_get(shorter, i));
        if (found == longer->count) continue;
        if (!out->count) out->starts[few] = i, out->starts[!few] = found;
        if (i != out->starts[few] + out->count || found != out->starts[!few] + out->count)
            return false;
        out->count++;
    }
    return true;
}

/* Whether the overlaps of two keys make one box in each member, with its axes in the same order. */
static bool fit_together(const Overlap *a, const Overlap *b) {
    for (size_t side = 0; side < SIDE_COUNT; side++)
        if (a->axes[side] == b->axes[side] && a->axes[side] != NO_AXIS &&
            (a->starts[side] != b->starts[side] || a->count != b->count))
            return false;
    return a->count == 1 || b->count == 1 ||
           ((a->axes[0] < b->axes[0]) == (a->axes[1] < b->axes[1]) &&
            (a->axes[0] > b->axes[0]) == (a->axes[1] > b->axes[1]));
}

/* Leaves *rows 0 where the members have none in common. */
static Status lay_together(Pairing *p, const Survey *main, const Survey *other, Overlap *overlaps,
                           uint64_t *rows) {
    size_t count = p->join->key_count;
    for (size_t k = 0; k < count; k++)
        if (lies_before(main->keys[k], other->keys[k]) ||
            lies_before(other->keys[k], main->keys[k]))
            return ST_OK;
    *rows = main->rows;
    for (size_t k = 0; k < count && *rows; k++) {
        Memo *memo = &p->memos[k];
        if (!same_key(memo->keys[0], main->keys[k]) || !same_key(memo->keys[1], other->keys[k])) {
            *memo = (Memo){.keys = {main->keys[k], other->keys[k]}};
            if (!find_run(memo->keys, &memo->overlap)) return ST_UNSUPPORTED;
        }
        overlaps[k] = memo->overlap;
        overlaps[k].axes[MAIN_SIDE] = main->axes[k];
        overlaps[k].axes[OTHER_SIDE] = other->axes[k];
        if (!overlaps[k].count || !memchr(main->axes, main->axes[k], k))
            *rows = *rows / main->keys[k]->values.count * overlaps[k].count;
        for (size_t i = 0; *rows && i < k; i++)
            if (!fit_together(&overlaps[i], &overlaps[k])) return ST_UNSUPPORTED;
    }
    return ST_OK;
}

/* `others` are in the order of key k. */
static Status pair_member(Pairing *p, const Survey *main, const Survey **others, size_t count,
                          size_t k, Error *err) {
    size_t first = 0;
    for (size_t end = count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (lies_before(others[middle]->keys[k], main->keys[k]))
            first = middle + 1;
        else
            end = middle;
    }
    uint64_t matched = 0;
    for (size_t i = first; i < count && !lies_before(main->keys[k], others[i]->keys[k]); i++) {
        Overlap overlaps[MAX_RANK];
        Pair pair = {.members = {main->member, others[i]->member}};
        if (!p->tries--) return ST_UNSUPPORTED;
        TRY(lay_together(p, main, others[i], overlaps, &pair.rows));
        if (!pair.rows) continue;
        pair.overlaps = arena_copy(p->lasting, overlaps, p->join->key_count * sizeof *overlaps);
        p->pairs = arena_grow(p->lasting, p->pairs, p->pair_count, sizeof pair);
        if (!pair.overlaps || !p->pairs) return error_nomem(err);
        p->pairs[p->pair_count++] = pair;
        matched += pair.rows;
    }
    return p->join->keeps_main_rows && matched != main->rows ? ST_UNSUPPORTED : ST_OK;
}

static Status match(Pairing *p, Error *err) {
    const Survey **others = ARENA_NEW(&p->arena, const Survey *, p->count);
    if (!others) return error_nomem(err);
    size_t count = 0, next = 0;
    for (; next < p->count && p->surveys[next].side == OTHER_SIDE; next++)
        if (p->surveys[next].rows) others[count++] = &p->surveys[next];
    size_t k = sort_apart(p->join, others, count);
    if (k == p->join->key_count) return ST_UNSUPPORTED;
    for (; next < p->count; next++)
        if (p->surveys[next].rows) TRY(pair_member(p, &p->surveys[next], others, count, k, err));
    return p->pair_count ? ST_OK : ST_UNSUPPORTED;
}

Status pairs_find(const Join *join, Arena *arena, const Pair **out, size_t *count, Error *err) {
    const Collection *main = join->sides[MAIN_SIDE].collection;
    size_t lanes = pool_size(main->pool);
    Pairing p = {.join = join, .lasting = arena, .tries = main->rows / ROWS_WORTH_A_PAIR};
    p.surveys =
        ARENA_NEW(&p.arena, Survey, main->count + join->sides[OTHER_SIDE].collection->count);
    p.lanes = ARENA_NEW(&p.arena, Lane, lanes);
    Status st = p.surveys && p.lanes ? list_members(&p, OTHER_SIDE, err) : error_nomem(err);
    if (!st) st = list_members(&p, MAIN_SIDE, err);
    if (!st) st = pool_for(main->pool, p.count, survey_member, &p, err);
    if (!st) st = match(&p, err);
    *out = p.pairs;
    *count = p.pair_count;
    for (size_t i = 0; p.lanes && i < lanes; i++) {
        reader_free(&p.lanes[i].reader);
        map_free(&p.lanes[i].keys);
        arena_free(&p.lanes[i].scratch);
        arena_free(&p.lanes[i].kept);
    }
    for (size_t side = 0; side < SIDE_COUNT; side++) wanted_free(&p.plans[side].wanted);
    arena_free(&p.arena);
    return st;
}

/* Two members match cell by cell where their boxes of keys meet, if each key has the same run of
 * values there. */
#include "scan/aligned.h"

enum { ROWS_WORTH_A_PAIR = 2048 };

/* The last two keys that were laid side by side. */
typedef struct {
    const Key *keys[SIDE_COUNT];
    Overlap overlap;
} Memo;

typedef struct {
    const Join *join;
    Survey *surveys[SIDE_COUNT];
    size_t counts[SIDE_COUNT];
    Arena arena;

    Memo memos[MAX_RANK];
    Arena *lasting; /* holds the pairs */
    Pair *pairs;
    size_t pair_count;
    uint64_t tries;
} Pairing;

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

/* False unless the cells that both keys have are one run in each, or none. */
static bool find_run(const Key *const *keys, Overlap *out) {
    size_t few = keys[OTHER_SIDE]->values.count < keys[MAIN_SIDE]->values.count;
    const Values *shorter = &keys[few]->values, *longer = &keys[!few]->values;
    *out = (Overlap){.count = keys_are_same(keys[0], keys[1]) ? shorter->count : 0};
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
        if (key_lies_before(main->keys[k], other->keys[k]) ||
            key_lies_before(other->keys[k], main->keys[k]))
            return ST_OK;
    *rows = main->rows;
    for (size_t k = 0; k < count && *rows; k++) {
        Memo *memo = &p->memos[k];
        if (!keys_are_same(memo->keys[0], main->keys[k]) ||
            !keys_are_same(memo->keys[1], other->keys[k])) {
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
        if (key_lies_before(others[middle]->keys[k], main->keys[k]))
            first = middle + 1;
        else
            end = middle;
    }
    uint64_t matched = 0;
    for (size_t i = first; i < count && !key_lies_before(main->keys[k], others[i]->keys[k]); i++) {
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

static Status survey_side(Pairing *p, size_t side, Error *err) {
    const JoinSide *own = &p->join->sides[side];
    Surveying surveying = {own->collection, own->predicate, own->columns, p->join->key_count,
                           .computed = own->computed};
    return survey_members(&surveying, &p->arena, &p->surveys[side], &p->counts[side], err);
}

static Status match(Pairing *p, Error *err) {
    size_t count = p->counts[OTHER_SIDE];
    const Survey **others = ARENA_NEW(&p->arena, const Survey *, count);
    if (!others) return error_nomem(err);
    for (size_t i = 0; i < count; i++)
        if (!(others[i] = &p->surveys[OTHER_SIDE][i])->covers_grid) return ST_UNSUPPORTED;
    size_t k = surveys_sort_apart(others, count, p->join->key_count);
    if (k == p->join->key_count) return ST_UNSUPPORTED;
    TRY(survey_side(p, MAIN_SIDE, err));
    for (size_t i = 0; i < p->counts[MAIN_SIDE]; i++)
        TRY(pair_member(p, &p->surveys[MAIN_SIDE][i], others, count, k, err));
    return p->pair_count ? ST_OK : ST_UNSUPPORTED;
}

Status pairs_find(const Join *join, Arena *arena, const Pair **out, size_t *count, Error *err) {
    Pairing p = {.join = join,
                 .lasting = arena,
                 .tries = join->sides[MAIN_SIDE].collection->rows / ROWS_WORTH_A_PAIR};
    Status st = survey_side(&p, OTHER_SIDE, err);
    if (!st) st = match(&p, err);
    *out = p.pairs;
    *count = p.pair_count;
    arena_free(&p.arena);
    return st;
}

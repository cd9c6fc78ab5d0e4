/* Applying a predicate to a block. Each leaf is tested on its own axes, and masks are spread only
 * as far as combining them needs. */
#include "scan/owners.h"

typedef struct {
    Block *block;
    Axes axes;
    bool with_large;
} Test;

static void judge(Mask *mask, size_t count) {
    if (!memchr(mask->cells, 1, count))
        *mask = (Mask){.verdict = KEEP_NONE};
    else if (!memchr(mask->cells, 0, count))
        *mask = (Mask){.verdict = KEEP_ALL};
    else
        mask->verdict = KEEP_SOME;
}

KERNEL static void combine_cells(uint8_t *restrict to, const uint8_t *from, size_t count,
                                 bool is_and) {
    if (is_and)
        for (size_t i = 0; i < count; i++) to[i] &= from[i];
    else
        for (size_t i = 0; i < count; i++) to[i] |= from[i];
}

static Status combine(const Block *block, Mask *to, const Mask *from, bool is_and, Error *err) {
    Verdict neutral = is_and ? KEEP_ALL : KEEP_NONE;
    if (from->verdict == neutral) return ST_OK;
    if (to->verdict == neutral || from->verdict != KEEP_SOME) {
        *to = *from;
        return ST_OK;
    }
    Axes axes = to->axes | from->axes;
    const uint8_t *cells = block_spread(block, from->cells, 1, from->axes, axes);
    *to = (Mask){.axes = axes, .cells = block_spread(block, to->cells, 1, to->axes, axes)};
    if (!cells || !to->cells) return error_nomem(err);
    combine_cells(to->cells, cells, axes_cells(&block->box, axes), is_and);
    judge(to, axes_cells(&block->box, axes));
    return ST_OK;
}

/* Asking the engine takes about as long as reading some thousands of cells. */
bool part_may_evaluate(const Part *part) {
    enum { FREE_EVALUATIONS = 256, MANY_CELLS = 16384 };
    return axes_cells(&part->grid, part->axes) >= MANY_CELLS || part->plan->collection->is_remote ||
           part->plan->evaluations++ < FREE_EVALUATIONS;
}

static bool applies(const Test *test, const Predicate *leaf) {
    const Part *part = test->block->part;
    const uint32_t *columns;
    Axes axes = 0;
    bool is_small = true;
    for (size_t i = predicate_columns(leaf, &columns); i-- > 0;) {
        const Slot *slot = &part->slots[part->plan->slot_of_column[columns[i]]];
        axes |= slot->axes;
        is_small &= slot->is_small;
    }
    if ((axes & ~test->axes) || (!is_small && !test->with_large)) return false;
    if (leaf->kind != PREDICATE_EXPRESSION || part->plan->is_reducing) return true;
    return is_small && part_may_evaluate(part);
}

KERNEL static void narrow(const uint32_t *truths, size_t count, uint8_t *restrict out) {
    for (size_t i = 0; i < count; i++) out[i] = (uint8_t)truths[i];
}

Status block_inputs(Block *block, const uint32_t *columns, size_t count, Axes *axes, Input *out,
                    Error *err) {
    const Cells *loaded[MAX_FORMULA_SIZE];
    for (size_t i = 0; i < count; i++) {
        TRY(block_column(block, columns[i], &loaded[i], err));
        *axes |= loaded[i]->axes;
    }
    for (size_t i = 0; i < count; i++) {
        Cells cells = *loaded[i];
        if (cells.values.count > 1) TRY(block_spread_cells(block, &cells, *axes, err));
        out[i] = (Input){cells.values, NULL};
    }
    return ST_OK;
}

static Status test_formula(Block *block, const Predicate *leaf, Mask *out, Error *err) {
    Input inputs[MAX_FORMULA_SIZE];
    Axes axes = 0;
    TRY(block_inputs(block, leaf->columns, leaf->column_count, &axes, inputs, err));
    size_t count = axes_cells(&block->box, axes);
    *out = (Mask){.axes = axes, .cells = arena_alloc(block->arena, count, 1)};
    if (!out->cells) return error_nomem(err);
    Strip strip;
    for (size_t first = 0; first < count; first += STRIP) {
        formula_load(leaf->formula, inputs, first, MIN(count - first, STRIP), true, &strip);
        memcpy(out->cells + first, strip.kept, MIN(count - first, STRIP));
    }
    judge(out, count);
    return ST_OK;
}

static Status test_leaf(Block *block, const Predicate *leaf, Mask *out, Error *err) {
    if (leaf->kind == PREDICATE_FORMULA) return test_formula(block, leaf, out, err);
    Cells results;
    const Cells *cells = &results;
    if (leaf->kind == PREDICATE_EXPRESSION) {
        Status st = block_evaluate(block, leaf->expression, &results, err);
        /* The engine may never meet the row that fails, and reports it if it does. */
        if (st) return st == ST_INVALID && !block->part->plan->is_reducing ? ST_OK : st;
    } else {
        TRY(block_column(block, leaf->column, &cells, err));
    }
    size_t count = cells->values.count;
    *out = (Mask){.axes = cells->axes, .cells = arena_alloc(block->arena, count, 1)};
    if (!out->cells) return error_nomem(err);
    if (cells == &results)
        narrow(results.values.data, count, out->cells);
    else
        predicate_test(leaf, &cells->values, out->cells);
    judge(out, count);
    return ST_OK;
}

static Status test_owners(Block *owners, const void *leaf, Cells *out, Error *err) {
    Mask mask = {.verdict = KEEP_ALL};
    TRY(test_leaf(owners, leaf, &mask, err));
    size_t count = owners->box.count[0];
    uint8_t *cells = mask.cells ? mask.cells : arena_alloc(owners->arena, count, 1);
    if (!cells) return error_nomem(err);
    if (!mask.cells) memset(cells, mask.verdict == KEEP_ALL, count);
    *out = (Cells){AXIS(0), {TYPE_U8, count, cells, NULL}};
    return ST_OK;
}

static Status test_by_owner(Block *block, const Predicate *leaf, Mask *out, Error *err) {
    Cells kept;
    Status st = owners_recall(block, test_owners, leaf, &kept, err);
    if (st) return st == ST_INVALID ? test_leaf(block, leaf, out, err) : st;
    Span owners = owners_of_block(block);
    *out = (Mask){.axes = AXIS(0), .cells = (uint8_t *)kept.values.data + owners.start};
    judge(out, owners.count);
    if (out->verdict != KEEP_SOME) return ST_OK;
    if (!(out->cells = owners_spread(block, kept.values.data, 1))) return error_nomem(err);
    judge(out, block->box.count[0]);
    return ST_OK;
}

static Status test_node(const Test *test, const Predicate *node, Mask *out, Error *err) {
    bool is_and = node->kind == PREDICATE_AND;
    *out = (Mask){.verdict = node->kind == PREDICATE_OR ? KEEP_NONE : KEEP_ALL};
    if (!is_and && node->kind != PREDICATE_OR) {
        if (!applies(test, node)) return ST_OK;
        const uint32_t *columns;
        size_t count = predicate_columns(node, &columns);
        bool is_by_owner = owners_settle(test->block, columns, count);
        return (is_by_owner ? test_by_owner : test_leaf)(test->block, node, out, err);
    }
    for (size_t i = 0; i < node->child_count && out->verdict != (is_and ? KEEP_NONE : KEEP_ALL);
         i++) {
        Mask child;
        TRY(test_node(test, &node->children[i], &child, err));
        TRY(combine(test->block, out, &child, is_and, err));
    }
    return ST_OK;
}

Status block_test(Block *block, Axes axes, bool with_large, Mask *out, Error *err) {
    const Predicate *predicate = block->part->plan->predicate;
    *out = (Mask){.verdict = KEEP_ALL};
    return predicate ? test_node(&(Test){block, axes, with_large}, predicate, out, err) : ST_OK;
}

Status block_apply(Block *block, const Predicate *predicate, Mask *out, Error *err) {
    return test_node(&(Test){block, block->part->axes, true}, predicate, out, err);
}

/* The smallest box around the cells that a mask keeps. */
static Box bounding_box(const Box *box, const Mask *mask) {
    size_t last_axis = 31 - (size_t)__builtin_clz(mask->axes), width = box->count[last_axis];
    uint64_t strides[MAX_RANK], low[MAX_RANK], high[MAX_RANK] = {0};
    axes_strides(box, mask->axes, 1, strides);
    memset(low, 0xFF, sizeof low);
    for (uint64_t row = 0, cells = axes_cells(box, mask->axes); row < cells; row += width) {
        const uint8_t *ends[] = {memchr(mask->cells + row, 1, width),
                                 memrchr(mask->cells + row, 1, width)};
        for (size_t end = 0; ends[0] && end < 2; end++) {
            for (size_t d = 0; d <= last_axis; d++) {
                if (!strides[d]) continue;
                uint64_t at = (uint64_t)(ends[end] - mask->cells) / strides[d] % box->count[d];
                low[d] = MIN(low[d], at);
                high[d] = MAX(high[d], at);
            }
        }
    }
    Box bounds = *box;
    for (size_t d = 0; d <= last_axis; d++) {
        if (!strides[d]) continue;
        bounds.start[d] += low[d];
        bounds.count[d] = high[d] - low[d] + 1;
    }
    return bounds;
}

static bool tests_large_column(const Part *part, const Predicate *node) {
    const uint32_t *columns;
    for (size_t i = predicate_columns(node, &columns); i-- > 0;)
        if (!part->slots[part->plan->slot_of_column[columns[i]]].is_small) return true;
    for (size_t i = 0; i < node->child_count; i++)
        if (tests_large_column(part, &node->children[i])) return true;
    return false;
}

Status block_filter(Block *block, Error *err) {
    const Part *part = block->part;
    if (!part->plan->predicate) return ST_OK;
    TRY(block_test(block, part->axes, false, &block->mask, err));
    if (block->mask.verdict == KEEP_NONE) return ST_OK;
    Box bounds =
        block->mask.verdict == KEEP_SOME ? bounding_box(&block->box, &block->mask) : block->box;
    if (memcmp(bounds.count, block->box.count, bounds.rank * sizeof *bounds.count) != 0)
        TRY(block_start(block, &bounds, err));
    else if (!tests_large_column(part, part->plan->predicate))
        return ST_OK;
    return block_test(block, part->axes, true, &block->mask, err);
}

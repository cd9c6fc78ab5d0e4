#include "scan/in_order.h"

#include "scan/survey.h"

/* Fewer rows are sorted sooner than a member's keys are read. */
enum { LOCAL_ROWS = 1 << 13, REMOTE_ROWS = 1 << 16, MOST_BLOCK_CELLS = 4 << 20 };

/* Whether its blocks, one after the other, never step back along these first axes. */
static bool blocks_follow(const Part *part, Axes axes) {
    bool may_cut = true;
    double cells = 1, all = 1;
    for (size_t d = 0; d < part->grid.rank; d++) {
        const Cuts *cuts = &part->cuts[d];
        uint64_t longest = cuts->spans ? 0 : MIN(cuts->step, cuts->whole.count);
        for (size_t i = 0; cuts->spans && i < cuts->count; i++)
            longest = MAX(longest, cuts->spans[i].count);
        if (!may_cut && cuts->count > 1) return false;
        may_cut &= !(axes & AXIS(d)) || longest == 1;
        cells *= (double)longest;
        all *= (double)cuts_length(cuts);
    }
    return cells <= MOST_BLOCK_CELLS &&
           all >= (part->plan->collection->is_remote ? REMOTE_ROWS : LOCAL_ROWS);
}

static Status inspect(const void *context, Block *block, Survey *survey, Error *err) {
    const RowOrder *order = context;
    Axes ordered = 0;
    for (size_t k = 0; k < order->count; k++) {
        if (survey->axes[k] == NO_AXIS) continue;
        const Cells *cells;
        TRY(block_column(block, order->keys[k], &cells, err));
        const Values *key = &cells->values;
        bool falls = scalar_compare(key->type, values_get(key, 0), values_get(key, 1)) > 0;
        Axes earlier = block->part->axes & (AXIS(survey->axes[k]) - 1);
        if (falls != order->falls[k] || earlier & ~ordered) return ST_UNSUPPORTED;
        ordered |= AXIS(survey->axes[k]);
    }
    return blocks_follow(block->part, ordered) ? ST_OK : ST_UNSUPPORTED;
}

Status scan_check_order(const ScanOptions *options, Error *err) {
    const RowOrder *order = &options->order;
    Surveying surveying = {options->collection, options->predicate,    order->keys,
                           order->count,        .inspect = inspect,    order,
                           options->columns,    options->column_count, *order};
    Arena arena = {0};
    Survey *surveys;
    size_t count;
    Status st = survey_members(&surveying, &arena, &surveys, &count, err);
    for (size_t i = 1; !st && i < count; i++) {
        const Key *last = *surveys[i - 1].keys, *next = *surveys[i].keys;
        if (!(*order->falls ? key_lies_before(next, last) : key_lies_before(last, next)))
            st = ST_UNSUPPORTED;
    }
    arena_free(&arena);
    return st;
}

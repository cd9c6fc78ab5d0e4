/* A block whose keys change from cell to cell, as runs of bins or of their tiles; see bins.h. */
#include "scan/taking.h"

/* ST_INVALID if the runs come out too short for what earlier blocks have left to spare. */
static Status sort_lines(Taking *t, Binning *binning, TileShape tiles, bool may_spend) {
    TRY(bins_start(binning, tiles, t->err));
    t->binning = binning;
    TRY(take_lines(t));
    t->binning = NULL;
    int64_t gain = (int64_t)t->cells - (int64_t)binning->run_count * CELLS_WORTH_A_RUN;
    if (gain + (may_spend ? t->reducer->spare_cells : 0) < 0)
        return error_set(t->err, ST_INVALID, "the runs of bins are too short");
    t->reducer->spare_cells += gain;
    return ST_OK;
}

/* Groups are final only if all blocks are sorted alike, so the first one tries to settle it. */
static Status sort_finely_or_by_tiles(Taking *t, Binning *binning) {
    Reducer *reducer = t->reducer;
    bool may_tile = !reducer->reduction->has_quantiles && t->times == 1;
    TileShape tiles = may_tile ? reducer->tiles : 0;
    if (!tiles) {
        Status st = sort_lines(t, binning, 0, !may_tile || reducer->has_fine_bins);
        if (!st) reducer->has_fine_bins = true;
        if (st != ST_INVALID || !may_tile) return st;
        atomic_compare_exchange_strong(&reducer->tiles, &tiles, bins_tile_shape(binning));
    }
    return sort_lines(t, binning, reducer->tiles, true);
}

Status sort_into_bins(Taking *t, Binning *binning) {
    const Reduction *reduction = t->reducer->reduction;
    Input *inputs;
    TRY(inputs_load(t->block, reduction->bin_inputs, t->axes, &inputs, t->err));
    TRY(bins_load(reduction, (Run){inputs, 0, t->cells, t->kept}, t->block->arena, binning,
                  t->err));
    TRY(sort_finely_or_by_tiles(t, binning));
    for (size_t i = 0; i < reduction->inputs.count; i++)
        TRY(bins_arrange(binning, &t->inputs[i].values, t->err));
    for (size_t b = 0; b < reduction->bin_count; b++)
        TRY(lookup_add(t, &t->outer, (Cells){t->axes, binning->bins[b]}, 0));
    t->cells = binning->sorted;
    t->kept = NULL;
    t->outer_rank = t->block->box.rank;
    if (binning->shape) t->shape.inner_columns = (1u << reduction->key_column_count) - 1;
    return ST_OK;
}

static void find_cell(const Taking *t, uint32_t cell, uint64_t *at) {
    const Box *box = &t->block->box;
    for (size_t d = box->rank; d-- > 0;) {
        if (!(t->axes & AXIS(d))) continue;
        at[d] = cell % (uint32_t)box->count[d];
        cell /= (uint32_t)box->count[d];
    }
}

static Status take_bin_runs(Taking *t, const Binning *binning) {
    uint64_t at[MAX_RANK] = {0};
    for (const BinRun *run = binning->runs; run < binning->runs + binning->run_count; run++) {
        find_cell(t, run->cell, at);
        TRY(take_line(t, at, run->first, run->count));
    }
    return ST_OK;
}

/* A group takes its key columns from its first cell. */
static Status add_to_tile(Taking *t, const Binning *binning, const BinRun *run,
                          const uint32_t *targets, GroupRow *row) {
    TRY(group_row_count_each(t->reducer->table, row, t->err));
    uint64_t at[MAX_RANK] = {0};
    for (size_t i = run->first; i < run->first + run->count; i++) {
        if (row->rows[targets[i]]++) continue;
        find_cell(t, (uint32_t)binning->sources[i], at);
        lookup_move(&t->columns, at, t->outer_rank);
        TRY(group_row_name(t->reducer->table, row, targets[i], &t->columns.tuple, t->err));
    }
    const Reduction *reduction = t->reducer->reduction;
    for (size_t i = run->first, end = i + run->count; i < end; i += STRIP)
        for (size_t m = 0; m < reduction->measure_count; m++)
            statistics_scatter(&reduction->measures[m], &row->statistics[m], row->size, targets + i,
                               (Run){t->inputs, i, MIN(end - i, STRIP), NULL});
    return ST_OK;
}

/* Tiles are slow to make, and pay only where they fill. If most runs start one, they never will. */
static bool tiles_stay_empty(const Reducer *reducer, size_t size) {
    enum { FREE_GROUPS = 1 << 16, CELLS_WORTH_A_GROUP = 4, SAMPLE_BLOCKS = 3 };
    size_t groups = group_table_count(reducer->table);
    bool seldom_repeat =
        reducer->tiled_blocks > SAMPLE_BLOCKS && 2 * groups > reducer->tiled_runs * size;
    uint64_t cells = seldom_repeat ? reducer->tiled_cells : reducer->reduction->collection->rows;
    return groups > FREE_GROUPS + cells / CELLS_WORTH_A_GROUP;
}

static Status take_tile_runs(Taking *t, const Binning *binning) {
    Reducer *reducer = t->reducer;
    size_t size = tile_size(binning->shape);
    reducer->tiled_runs += binning->run_count;
    reducer->tiled_cells += binning->sorted;
    reducer->tiled_blocks++;
    Segment blank = {size, size, .is_blank = true};
    Values targets = {TYPE_U32, binning->block.count, binning->places, NULL};
    TRY(bins_arrange(binning, &targets, t->err));
    uint64_t at[MAX_RANK] = {0};
    for (const BinRun *run = binning->runs; run < binning->runs + binning->run_count; run++) {
        GroupRow *row;
        pthread_mutex_t *lock;
        find_cell(t, run->cell, at);
        TRY(name_row(t, at, NULL, &t->name));
        TRY(group_table_row(reducer->table, (Bytes){t->name.data, t->name.size}, t->shape, &blank,
                            &t->columns.tuple, &row, &lock, t->err));
        bool is_new = !row->rows;
        Status st = add_to_tile(t, binning, run, targets.data, row);
        pthread_mutex_unlock(lock);
        TRY(st);
        if (is_new && tiles_stay_empty(reducer, size))
            return error_set(t->err, ST_INVALID, "the tiles of bins have too few cells");
    }
    return ST_OK;
}

Status take_bins(Taking *t, const Binning *binning) {
    return (binning->shape ? take_tile_runs : take_bin_runs)(t, binning);
}

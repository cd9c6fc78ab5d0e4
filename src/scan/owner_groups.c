#include "scan/owner_groups.h"

#include "scan/owners.h"

static void fold_runs(const Reduction *reduction, const Block *block, Run all, GroupRow *row) {
    uint64_t first = owners_of_block(block).start;
    for (size_t i = 0; i < row->size; i++) {
        Span rows = owners_rows(block, (Span){first + i, 1});
        group_row_fold(reduction, row, i, run_part(all, rows.start, rows.count));
    }
}

static void scatter(const Reduction *reduction, const int32_t *indices, Run all, GroupRow *row) {
    uint32_t targets[STRIP];
    for (size_t first = 0; first < all.count; first += STRIP) {
        Run run = run_part(all, first, MIN(all.count - first, STRIP));
        for (size_t i = 0; i < run.count; i++) targets[i] = (uint32_t)(indices[first + i] + 1);
        group_row_scatter(reduction, row, targets, run);
    }
}

/* Runs get a row for each block. Scattered rows may have any owner, so each thread has a row for
 * the whole member. */
static Status lock_row(const Reduction *reduction, GroupTable *table, Block *block, GroupRow **row,
                       pthread_mutex_t **lock, Error *err) {
    Span owners = owners_of_block(block);
    Cells cells[MAX_KEY_COLUMNS];
    Tuple columns;
    KeyShape shape = {0};
    columns.count = reduction->key_column_count;
    for (size_t k = 0; k < columns.count; k++) {
        TRY(owners_column(block, reduction->key_columns[k], &cells[k], err));
        columns.values[k] = &cells[k].values;
        columns.offsets[k] = cells[k].axes ? owners.start : 0;
        shape.inner_columns |= (uint32_t)(cells[k].axes != 0) << k;
    }
    /* Other rows' names start with a shape, and no shape has all bits set. */
    const uint64_t name[] = {UINT64_MAX, block->part->member, owners.start, owners.count,
                             (uintptr_t)block->reader};
    const Segment *segment;
    TRY(group_table_loose_segment(table, (Bytes){(const uint8_t *)name, sizeof name - sizeof *name},
                                  shape, &columns, owners.count, &segment, err));
    return group_table_row(table, (Bytes){(const uint8_t *)name, sizeof name}, shape, segment,
                           &columns, row, lock, err);
}

Status owner_groups_take(const Reduction *reduction, GroupTable *table, Block *block, Error *err) {
    Input *inputs;
    TRY(inputs_load(block, reduction->inputs, AXIS(0), &inputs, err));
    Run all = {inputs, 0, block->box.count[0],
               block->mask.verdict == KEEP_SOME ? block->mask.cells : NULL};
    const int32_t *indices = ragged_owners(block->part->ragged).indices;
    GroupRow *row;
    pthread_mutex_t *lock;
    TRY(lock_row(reduction, table, block, &row, &lock, err));
    Status st = group_row_count_each(table, row, err);
    if (!st && indices) scatter(reduction, indices + block->box.start[0], all, row);
    if (!st && !indices) fold_runs(reduction, block, all, row);
    pthread_mutex_unlock(lock);
    return st ? st : block_check_source(block, err);
}

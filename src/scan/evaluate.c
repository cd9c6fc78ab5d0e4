/* Asking the engine about a block's small columns, as seldom as can be. */
#include "scan/owners.h"
#include "scan/places.h"

void block_describe(const Block *block, const Cells *cells, size_t count, Buffer *out) {
    Axes axes = 0;
    for (size_t i = 0; i < count; i++) axes |= cells[i].axes;
    buffer_le(out, block->box.rank, 1);
    for (size_t d = 0; d < block->box.rank; d++)
        buffer_le(out, axes & AXIS(d) ? block->box.count[d] : 0, 8);
    for (size_t i = 0; i < count; i++) {
        buffer_le(out, cells[i].axes, sizeof cells->axes);
        values_append_bytes(&cells[i].values, 0, cells[i].values.count, out);
    }
}

static Status compute(Block *block, Expression *expression, Bytes question, Cells *columns,
                      Cells *out, Error *err) {
    Values *inputs = ARENA_NEW(block->arena, Values, expression->column_count);
    out->values.data = arena_alloc(block->arena, out->values.count, type_size(out->values.type));
    if (!inputs || !out->values.data) return error_nomem(err);
    for (size_t i = 0; i < expression->column_count; i++) {
        TRY(block_spread_cells(block, &columns[i], out->axes, err));
        inputs[i] = columns[i].values;
    }
    return expression_evaluate(expression, question, inputs, out->values.data, err);
}

/* Other files may have had the same cells. *is_lasting tells whether the answer outlasts the block.
 */
static Status evaluate_by_cells(Block *block, Expression *expression, Cells *out, bool *is_lasting,
                                Error *err) {
    Cells *columns = ARENA_NEW(block->arena, Cells, expression->column_count);
    if (!columns) return error_nomem(err);
    Axes axes = 0;
    for (size_t i = 0; i < expression->column_count; i++) {
        const Cells *cells;
        TRY(block_column(block, expression->columns[i], &cells, err));
        axes |= (columns[i] = *cells).axes;
    }
    Buffer question = {0};
    block_describe(block, columns, expression->column_count, &question);
    Bytes bytes = {question.data, question.size};
    Status st = buffer_status(&question, err);
    *out = (Cells){axes,
                   {expression_type(expression), axes_cells(&block->box, axes),
                    st ? NULL : (void *)expression_recall(expression, bytes), NULL}};
    *is_lasting = out->values.data;
    if (!st && !out->values.data) st = compute(block, expression, bytes, columns, out, err);
    buffer_free(&question);
    return st;
}

static Status evaluate_by_owner(Block *block, Expression *expression, Cells *out, Error *err) {
    TRY(owners_evaluate(block, expression, out, err));
    out->values.count = block->box.count[0];
    out->values.data = owners_spread(block, out->values.data, type_size(out->values.type));
    return out->values.data ? ST_OK : error_nomem(err);
}

Status block_evaluate(Block *block, Expression *expression, Cells *out, Error *err) {
    if (owners_settle(block, expression->columns, expression->column_count)) {
        Status st = evaluate_by_owner(block, expression, out, err);
        if (st != ST_INVALID) return st;
    }
    const Part *part = block->part;
    Axes axes = 0;
    for (size_t i = 0; i < expression->column_count; i++)
        axes |= part->slots[part->plan->slot_of_column[expression->columns[i]]].axes;
    Place place = {expression, .axes = axes};
    bool repeats = place_repeats(block, axes), is_lasting;
    out->axes = axes;
    if (repeats && place_recall(block, place, &out->values)) return ST_OK;
    TRY(evaluate_by_cells(block, expression, out, &is_lasting, err));
    if (repeats) place_keep(block, place, out->values, is_lasting);
    return ST_OK;
}

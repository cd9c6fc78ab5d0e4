#include "scan/inputs.h"

void inputs_mark_columns(InputSources sources, bool *flags) {
    for (size_t i = 0; i < sources.count; i++) {
        const InputSource *source = &sources.items[i];
        if (source->test)
            predicate_mark_columns(source->test, flags);
        else if (source->expression)
            predicate_mark_columns(
                &(Predicate){PREDICATE_EXPRESSION, .expression = source->expression}, flags);
        else
            flags[source->column] = true;
    }
}

static Status mark_null_reals(Block *block, Values *values, Error *err) {
    const uint64_t *bits = values->data;
    if (!(values->valid = arena_alloc(block->arena, values->count, 1))) return error_nomem(err);
    for (size_t i = 0; i < values->count; i++) values->valid[i] = bits[i] != NULL_REAL;
    return ST_OK;
}

static Status load(Block *block, const InputSource *source, Axes axes, Input *out, Error *err) {
    static uint8_t verdicts[] = {[KEEP_ALL] = 1, [KEEP_NONE] = 0};
    Cells cells;
    if (source->test) {
        Mask mask;
        TRY(block_apply(block, source->test, &mask, err));
        cells = (Cells){mask.axes,
                        {TYPE_U8, axes_cells(&block->box, mask.axes),
                         mask.cells ? mask.cells : &verdicts[mask.verdict], NULL}};
    } else if (source->expression) {
        TRY(block_evaluate(block, source->expression, &cells, err));
        TRY(mark_null_reals(block, &cells.values, err));
    } else {
        TRY(block_stored(block, source->column, &cells, &out->decoding, err));
    }
    if (cells.values.count > 1) TRY(block_spread_cells(block, &cells, axes, err));
    out->values = cells.values;
    return ST_OK;
}

/* Tests go first: they decode their columns, which would otherwise be read twice. */
Status inputs_load(Block *block, InputSources sources, Axes axes, Input **out, Error *err) {
    if (!(*out = ARENA_NEW(block->arena, Input, sources.count))) return error_nomem(err);
    for (size_t i = 0; i < sources.count; i++)
        if (sources.items[i].test) TRY(load(block, &sources.items[i], axes, *out + i, err));
    for (size_t i = 0; i < sources.count; i++)
        if (!sources.items[i].test) TRY(load(block, &sources.items[i], axes, *out + i, err));
    return ST_OK;
}

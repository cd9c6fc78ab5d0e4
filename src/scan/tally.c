#include "scan/tally.h"

static bool reads_one_input(const Formula *formula, size_t *input) {
    if (!formula) return true;
    if (formula->kind == FORMULA_CHOICE) return false;
    if (formula->kind != FORMULA_INPUT)
        return reads_one_input(formula->operands[0], input) &&
               reads_one_input(formula->operands[1], input);
    if (*input == SIZE_MAX) *input = formula->input;
    return *input == formula->input;
}

size_t tally_input(const Formula *formula, const Input *inputs) {
    size_t index = SIZE_MAX;
    if (!reads_one_input(formula, &index) || index == SIZE_MAX) return SIZE_MAX;
    const Input *input = &inputs[index];
    bool suits = type_is_numeric(input->values.type) && type_size(input->values.type) <= 2 &&
                 input->values.count > 1 && !(input->decoding && input->decoding->time);
    return suits ? index : SIZE_MAX;
}

void tally_describe(const Input *input, Buffer *out) {
    const Decoding *decoding = input->decoding;
    buffer_le(out, input->values.type, 1);
    if (!decoding) return;
    buffer_le(out, decoding->decoded, 1);
    buffer_le(out, decoding->is_packed, 1);
    buffer_append(out, &decoding->scale, sizeof decoding->scale);
    buffer_append(out, &decoding->offset, sizeof decoding->offset);
    for (size_t i = 0; i < decoding->missing_count; i++) buffer_le(out, decoding->missing[i].u, 8);
}

void tally_start(Tally *tally, const Input *inputs, size_t input) {
    memset(tally, 0, sizeof *tally);
    tally->input = input;
    tally->type = inputs[input].values.type;
    tally->is_decoded = !inputs[input].decoding;
    if (!tally->is_decoded) tally->decoding = *inputs[input].decoding;
}

#define COUNT_CELLS(T)                                                                 \
    do {                                                                               \
        const T *cells = (const T *)values->data + run.first;                          \
        if (!run.kept && !valid)                                                       \
            for (size_t i = 0; i < run.count; i++) counts[cells[i]]++;                 \
        else                                                                           \
            for (size_t i = 0; i < run.count; i++)                                     \
                counts[cells[i]] += (!run.kept || run.kept[i]) & (!valid || valid[i]); \
    } while (0)

void tally_add(Tally *tally, Run run) {
    const Values *values = &run.inputs[tally->input].values;
    const uint8_t *valid = tally->is_decoded && values->valid ? values->valid + run.first : NULL;
    uint32_t *counts = tally->counts;
    if (type_size(tally->type) == 1)
        COUNT_CELLS(uint8_t);
    else
        COUNT_CELLS(uint16_t);
    tally->line.count += run.count;
}

bool tally_list(const Tally *tally, Arena *arena, Run *cells, const uint32_t **weights) {
    size_t size = type_size(tally->type), count = 0;
    for (size_t i = 0; i < TALLY_VALUES; i++) count += tally->counts[i] != 0;
    Input *inputs = ARENA_NEW(arena, Input, tally->input + 1);
    uint32_t *often = arena_alloc(arena, count, sizeof *often);
    void *stored = arena_alloc(arena, count, size);
    if (!inputs || !often || !stored) return false;
    for (size_t value = 0, i = 0; i < count; value++) {
        if (!(often[i] = tally->counts[value])) continue;
        if (size == 1)
            ((uint8_t *)stored)[i++] = (uint8_t)value;
        else
            ((uint16_t *)stored)[i++] = (uint16_t)value;
    }
    inputs[tally->input] =
        (Input){{tally->type, count, stored, NULL}, tally->is_decoded ? NULL : &tally->decoding};
    *cells = (Run){inputs, 0, count, NULL};
    *weights = often;
    return true;
}

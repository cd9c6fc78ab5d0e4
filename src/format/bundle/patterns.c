#include "format/bundle/patterns.h"

/* NULL when out of memory. */
static const Strand *need_strand(OpenBundle *open, Label label, Buffer *text) {
    Arena *arena = open->bundle.arena;
    label_text(label, text);
    /* A variable may have the name of an attribute's column. */
    size_t length = text->size;
    buffer_le(text, label.key ? strlen(label.key) + 1 : 0, 4);
    MapSlot *slot = text->failed ? NULL : map_put(&open->by_label, arena, text->data, text->size);
    if (!slot || slot->value) return slot ? slot->value : NULL;

    text->size = 0;
    open->bundle.format->name_column(&open->bundle, label, text);
    Strand *strand = ARENA_NEW(arena, Strand, 1);
    Strand **list = arena_grow(arena, open->strands, open->strand_count, sizeof(Strand *));
    if (!strand || !list) return NULL;
    *strand = (Strand){label, arena_strndup(arena, slot->key, length),
                       arena_strdup(arena, buffer_text(text)), open->strand_count};
    if (!strand->text || !strand->stored || text->failed) return NULL;
    open->strands = list;
    return slot->value = list[open->strand_count++] = strand;
}

/* Takes the attributes away from their owner. */
static bool hold(OpenBundle *open, Label owner, Attributes *attributes, Buffer *text,
                 Holdings *out) {
    out->attributes = *attributes;
    *attributes = (Attributes){0};
    out->attribute_strands = ARENA_NEW(open->bundle.arena, const Strand *, out->attributes.count);
    if (!out->attribute_strands) return false;
    if (!owner.is_in_group && !(out->own = need_strand(open, owner, text))) return false;
    for (size_t i = 0; i < out->attributes.count; i++) {
        owner.key = out->attributes.items[i].name;
        if (!(out->attribute_strands[i] = need_strand(open, owner, text))) return false;
    }
    return true;
}

static size_t strand_end(const Holdings *holdings, size_t count) {
    size_t end = 0;
    for (const Holdings *it = holdings; it < holdings + count; it++) {
        if (it->own) end = MAX(end, it->own->number + 1);
        for (size_t i = 0; i < it->attributes.count; i++)
            end = MAX(end, it->attribute_strands[i]->number + 1);
    }
    return end;
}

static Status make_pattern(OpenBundle *open, const Dataset *blank, Sketch sketch, Buffer *text,
                           Error *err) {
    Arena *arena = open->bundle.arena;
    Pattern *pattern = &open->patterns[sketch.form->number];
    Dataset *dataset = &pattern->dataset;
    *dataset = *blank;
    TRY(form_decode(sketch.form, sketch.lengths, arena, dataset, err));
    TRY(schema_of(open->schemas, dataset, NULL, &pattern->schema, err));
    Holdings *holdings = ARENA_NEW(arena, Holdings, dataset->variable_count + dataset->group_count);
    if (!holdings) return error_nomem(err);
    for (size_t v = 0; v < dataset->variable_count; v++) {
        Variable *variable = &dataset->variables[v];
        variable->storage = holdings;
        if (!hold(open, (Label){.owner = variable->name}, &variable->attributes, text, holdings++))
            return error_nomem(err);
    }
    pattern->groups = holdings;
    for (size_t g = 0; g < dataset->group_count; g++) {
        Group *group = &dataset->groups[g];
        if (!hold(open, (Label){group->path, NULL, true}, &group->attributes, text, holdings++))
            return error_nomem(err);
    }
    size_t count = dataset->variable_count + dataset->group_count;
    pattern->strand_end = strand_end(holdings - count, count);
    return ST_OK;
}

/* A table takes the order and spelling of its columns from the first datasets that have them, and
 * conversion has reordered those. Forms keep the source's order, so a dataset that brings in
 * columns moves ahead of any that would bring them in out of turn. */
static void order_members(OpenBundle *open, uint8_t *is_placed) {
    const Bundle *bundle = &open->bundle;
    const Pattern *next = open->patterns;
    for (size_t member = 0, known = 0; member < bundle->count; member++) {
        const Form *form = bundle->sketches[member].form;
        for (; form && open->patterns[form->number].strand_end > known; next++) {
            if (next->strand_end <= known) continue;
            known = next->strand_end;
            is_placed[open->order[open->order_count++] = next->first] = true;
        }
        if (form && !is_placed[member]) open->order[open->order_count++] = member;
    }
}

Status patterns_make(OpenBundle *open, const Dataset *blank, Error *err) {
    const Bundle *bundle = &open->bundle;
    size_t count = bundle->forms.form_count;
    open->schemas = schema_set_create();
    open->patterns = ARENA_NEW(bundle->arena, Pattern, count);
    open->order = ARENA_NEW(bundle->arena, size_t, bundle->count);
    uint8_t *is_placed = ARENA_NEW(bundle->arena, uint8_t, bundle->count);
    if (!open->schemas || !open->patterns || !open->order || !is_placed) return error_nomem(err);
    for (size_t i = 0; i < count; i++) open->patterns[i].first = SIZE_MAX;
    for (size_t member = bundle->count; member--;)
        if (bundle->sketches[member].form)
            open->patterns[bundle->sketches[member].form->number].first = member;
    Buffer text = {0};
    Status st = ST_OK;
    for (size_t i = 0; !st && i < count; i++)
        if (open->patterns[i].first != SIZE_MAX)
            st = make_pattern(open, blank, bundle->sketches[open->patterns[i].first], &text, err);
    buffer_free(&text);
    if (!st) order_members(open, is_placed);
    return st;
}

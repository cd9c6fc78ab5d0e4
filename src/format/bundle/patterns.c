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
    return ST_OK;
}

Status patterns_make(OpenBundle *open, const Dataset *blank, Error *err) {
    const Bundle *bundle = &open->bundle;
    open->schemas = schema_set_create();
    open->patterns = ARENA_NEW(bundle->arena, Pattern, bundle->forms.form_count);
    if (!open->schemas || !open->patterns) return error_nomem(err);
    Buffer text = {0};
    Status st = ST_OK;
    for (const Sketch *it = bundle->sketches; !st && it < bundle->sketches + bundle->count; it++)
        if (it->form && !open->patterns[it->form->number].schema)
            st = make_pattern(open, blank, *it, &text, err);
    buffer_free(&text);
    return st;
}

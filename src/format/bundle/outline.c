#include "format/bundle/outline.h"

#include <libdeflate.h>
#include <stdlib.h>

#include "base/cursor.h"

enum { OUTLINE_VERSION = 1, MANY_VALUES = 2, HAS_TEXT = 4 };

static const char magic[8] = "PHAROS\0";

static void put_string(Buffer *out, const char *text) {
    buffer_append(out, text, strlen(text) + 1);
}

/* The units of a time are left out: they often name the file's own day. */
static bool shapes_table(const Variable *owner, const Attribute *attribute) {
    if (!owner || attribute->values.type != TYPE_TEXT || attribute->values.count != 1) return false;
    return attribute_is_link(attribute->name, strlen(attribute->name)) ||
           (type_is_numeric(owner->type) && !strcmp(attribute->name, "units"));
}

static void put_attributes(Buffer *out, const Variable *owner, Attributes attributes) {
    buffer_le(out, attributes.count, 4);
    for (const Attribute *it = attributes.items; it < attributes.items + attributes.count; it++) {
        const Text *text = shapes_table(owner, it) ? it->values.data : NULL;
        put_string(out, it->name);
        buffer_le(out,
                  it->values.type | (text ? HAS_TEXT : MIN(it->values.count, MANY_VALUES)) << 8, 2);
        if (!text) continue;
        buffer_le(out, text->size, 4);
        buffer_append(out, text_data(text), text->size);
    }
}

static void put_form(Buffer *out, const Dataset *dataset) {
    buffer_le(out, dataset->dimension_count, 4);
    for (size_t d = 0; d < dataset->dimension_count; d++) {
        put_string(out, dataset->dimensions[d].name);
        /* Only a dimension of length 2 makes bounds, so that length belongs to the form. */
        buffer_le(out,
                  dataset->dimensions[d].has_no_index | (dataset->dimensions[d].length == 2) << 1,
                  1);
    }
    buffer_le(out, dataset->variable_count, 4);
    for (size_t v = 0; v < dataset->variable_count; v++) {
        const Variable *variable = &dataset->variables[v];
        put_string(out, variable->name);
        put_string(out, variable->unsupported ? variable->unsupported : "");
        buffer_le(out, variable->type | variable->rank << 8, 2);
        if (variable->rank)
            buffer_append(out, variable->dimensions, variable->rank * sizeof(uint32_t));
        buffer_le(out, variable->chunk != NULL, 1);
        for (size_t d = 0; variable->chunk && d < variable->rank; d++)
            buffer_le(out, variable->chunk[d], 4);
        put_attributes(out, variable, variable->attributes);
    }
    buffer_le(out, dataset->group_count, 4);
    for (size_t g = 0; g < dataset->group_count; g++) {
        put_string(out, dataset->groups[g].path);
        put_attributes(out, NULL, dataset->groups[g].attributes);
    }
    buffer_le(out, dataset->keeps_order, 1);
}

/* NULL when out of memory. */
static Form *intern(Forms *forms, Bytes encoded) {
    MapSlot *slot = map_put(&forms->by_bytes, &forms->arena, encoded.data, encoded.size);
    if (!slot || slot->value) return slot ? slot->value : NULL;
    Form *form = ARENA_NEW(&forms->arena, Form, 1);
    Form **list = arena_grow(&forms->arena, forms->forms, forms->form_count, sizeof(Form *));
    if (!form || !list) return NULL;
    Cursor c = cursor_over(encoded.data, encoded.size);
    *form =
        (Form){{slot->key, encoded.size}, cursor_le(&c, 4), (uint32_t)forms->form_count, SIZE_MAX};
    forms->forms = list;
    return slot->value = list[forms->form_count++] = form;
}

Status forms_sketch(Forms *forms, const Dataset *dataset, size_t rank, Sketch *out, Error *err) {
    forms->scratch.size = 0;
    put_form(&forms->scratch, dataset);
    TRY(buffer_status(&forms->scratch, err));
    uint64_t *lengths = arena_alloc(&forms->arena, dataset->dimension_count, sizeof *lengths);
    Form *form = intern(forms, (Bytes){forms->scratch.data, forms->scratch.size});
    if (!form || !lengths) return error_nomem(err);
    form->rank = MIN(form->rank, rank);
    *out = (Sketch){form, lengths};
    for (size_t d = 0; d < dataset->dimension_count; d++)
        lengths[d] = dataset->dimensions[d].length;
    return ST_OK;
}

static int compare_ranks(const void *left, const void *right) {
    const Form *a = *(Form *const *)left, *b = *(Form *const *)right;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

void forms_sort(Forms *forms) {
    if (forms->form_count) qsort(forms->forms, forms->form_count, sizeof(Form *), compare_ranks);
    for (uint32_t i = 0; i < forms->form_count; i++) forms->forms[i]->number = i;
}

void forms_free(Forms *forms) {
    map_free(&forms->by_bytes);
    buffer_free(&forms->scratch);
    arena_free(&forms->arena);
    *forms = (Forms){0};
}

static Status damaged(Error *err) {
    return error_set(err, ST_CORRUPT, "the outline is damaged");
}

/* Each item takes at least a byte, which bounds what a count can make us allocate. */
static void *take_items(Cursor *c, Arena *arena, size_t size, size_t *count) {
    *count = cursor_le(c, 4);
    void *items = *count <= c->left ? arena_zero(arena, *count, size) : NULL;
    c->failed |= !items;
    if (c->failed) *count = 0;
    return items;
}

static Type take_type(Cursor *c) {
    uint64_t type = cursor_le(c, 1);
    c->failed |= type >= TYPE_CHAR;
    return c->failed ? TYPE_U8 : (Type)type;
}

static const char *take_name(Cursor *c, Arena *arena) {
    const char *bytes = cursor_string(c),
               *name = bytes ? name_copy(arena, bytes, strlen(bytes)) : NULL;
    c->failed |= !name;
    return name;
}

static Attributes take_attributes(Cursor *c, Arena *arena) {
    static const Text blanks[MANY_VALUES];
    size_t count;
    Attribute *items = take_items(c, arena, sizeof *items, &count);
    for (size_t i = 0; i < count; i++) {
        items[i].name = take_name(c, arena);
        Type type = take_type(c);
        uint64_t amount = cursor_le(c, 1);
        items[i].values = (Values){type, MIN(amount, MANY_VALUES), (void *)blanks, NULL};
        if (amount != HAS_TEXT) continue;
        Cursor bytes = cursor_split(c, cursor_le(c, 4));
        Text text = text_borrow((const char *)bytes.at, (uint32_t)bytes.left);
        items[i].values = (Values){TYPE_TEXT, 1, arena_copy(arena, &text, sizeof text), NULL};
        c->failed |= !items[i].values.data;
    }
    return (Attributes){items, count};
}

static void take_variable(Cursor *c, size_t dimension_count, Arena *arena, Variable *out) {
    out->name = take_name(c, arena);
    const char *unsupported = take_name(c, arena);
    out->unsupported = unsupported && *unsupported ? unsupported : NULL;
    out->type = take_type(c);
    out->rank = cursor_le(c, 1);
    uint32_t *dimensions = arena_alloc(arena, out->rank, sizeof *dimensions);
    c->failed |= !dimensions || out->rank > MAX_RANK;
    for (size_t d = 0; d < out->rank && dimensions; d++) {
        dimensions[d] = (uint32_t)cursor_le(c, 4);
        c->failed |= dimensions[d] >= dimension_count;
    }
    out->dimensions = dimensions;
    if (cursor_le(c, 1)) {
        uint64_t *chunk = arena_alloc(arena, out->rank, sizeof *chunk);
        c->failed |= !chunk;
        for (size_t d = 0; chunk && d < out->rank; d++) c->failed |= !(chunk[d] = cursor_le(c, 4));
        out->chunk = chunk;
    }
    out->attributes = take_attributes(c, arena);
}

Status form_decode(const Form *form, const uint64_t *lengths, Arena *arena, Dataset *out,
                   Error *err) {
    Cursor c = cursor_over(form->encoded.data, form->encoded.size);
    out->dimensions = take_items(&c, arena, sizeof(Dimension), &out->dimension_count);
    for (size_t d = 0; d < out->dimension_count; d++) {
        const char *name = take_name(&c, arena);
        out->dimensions[d] =
            (Dimension){.name = name, .length = lengths[d], .has_no_index = cursor_le(&c, 1) & 1};
    }
    out->variables = take_items(&c, arena, sizeof(Variable), &out->variable_count);
    for (size_t v = 0; v < out->variable_count; v++)
        take_variable(&c, out->dimension_count, arena, &out->variables[v]);
    out->groups = take_items(&c, arena, sizeof(Group), &out->group_count);
    for (size_t g = 0; g < out->group_count; g++) {
        out->groups[g].path = take_name(&c, arena);
        out->groups[g].attributes = take_attributes(&c, arena);
    }
    out->keeps_order = cursor_le(&c, 1);
    return c.failed ? damaged(err) : ST_OK;
}

void outline_put_forms(const Forms *forms, Buffer *out) {
    buffer_le(out, forms->form_count, 4);
    for (size_t i = 0; i < forms->form_count; i++) {
        buffer_le(out, forms->forms[i]->encoded.size, 4);
        buffer_append(out, forms->forms[i]->encoded.data, forms->forms[i]->encoded.size);
    }
}

void outline_put_sketch(Sketch sketch, Buffer *out) {
    buffer_le(out, sketch.form->number, 4);
    buffer_append(out, sketch.lengths, sketch.form->dimension_count * sizeof(uint64_t));
}

OutlineMark outline_mark(Bytes compressed, uint64_t offset, uint64_t seal) {
    OutlineMark mark = {.version = OUTLINE_VERSION,
                        .checksum = libdeflate_crc32(0, compressed.data, compressed.size),
                        .offset = offset,
                        .size = compressed.size,
                        .seal = seal};
    memcpy(mark.magic, magic, sizeof magic);
    return mark;
}

static Status take_outline(Cursor c, size_t count, Forms *forms, Sketch **out, Error *err) {
    for (uint64_t left = cursor_le(&c, 4); left && !c.failed; left--) {
        Cursor form = cursor_split(&c, cursor_le(&c, 4));
        if (!c.failed && !intern(forms, (Bytes){form.at, form.left})) return error_nomem(err);
    }
    Sketch *sketches = ARENA_NEW(&forms->arena, Sketch, count);
    if (!sketches) return error_nomem(err);
    for (size_t i = 0; i < count; i++) {
        uint64_t number = cursor_le(&c, 4);
        if (number >= forms->form_count) return damaged(err);
        const Form *form = forms->forms[number];
        Cursor lengths = cursor_split(&c, form->dimension_count * sizeof(uint64_t));
        if (c.failed) return damaged(err);
        sketches[i] = (Sketch){form, arena_copy(&forms->arena, lengths.at, lengths.left)};
        if (!sketches[i].lengths) return error_nomem(err);
    }
    *out = sketches;
    return c.failed || c.left ? damaged(err) : ST_OK;
}

Status outline_read(Source *source, uint64_t mark_offset, size_t count, Forms *forms, Sketch **out,
                    uint64_t *seal, Error *err) {
    OutlineMark mark;
    *out = NULL;
    if (source_size(source) < mark_offset + sizeof mark) return ST_OK;
    TRY(source_read(source, (Extent){mark_offset, sizeof mark}, &mark, err));
    if (memcmp(mark.magic, magic, sizeof magic) != 0) return ST_OK;
    if (mark.version != OUTLINE_VERSION)
        return error_set(err, ST_UNSUPPORTED, "written by a later Pharos (outline version %u)",
                         mark.version);
    *seal = mark.seal;
    const uint8_t *packed;
    TRY_IN(source_view(source, (Extent){mark.offset, mark.size}, &packed, err), err, "outline");
    if (libdeflate_crc32(0, packed, mark.size) != mark.checksum) return damaged(err);
    Codecs codecs = {0};
    Buffer plain = {0};
    Status st = codec_decode_unsized(&codecs, &(Filter){.id = CODEC_ZSTD}, 1,
                                     (Bytes){packed, mark.size}, MAX_OUTLINE_BYTES, &plain, err);
    if (!st) st = take_outline(cursor_over(plain.data, plain.size), count, forms, out, err);
    buffer_free(&plain);
    codecs_free(&codecs);
    return st;
}

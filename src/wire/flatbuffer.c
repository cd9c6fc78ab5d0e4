#include "wire/flatbuffer.h"

/* Pads until `ahead` more bytes end at a multiple of 8. */
static void align(Buffer *out, size_t ahead) {
    buffer_le(out, 0, -(out->size + ahead) % 8);
}

static void link_to_end(Buffer *out, size_t link) {
    uint32_t offset = (uint32_t)(out->size - link);
    if (!out->failed) memcpy(out->data + link, &offset, sizeof offset);
}

size_t flat_add_root(Buffer *out) {
    buffer_le(out, 0, 4);
    return out->size - 4;
}

size_t flat_add_table(Buffer *out, size_t link, const int64_t *fields, size_t count,
                      unsigned present) {
    size_t vtable_size = 4 + 2 * count;
    align(out, vtable_size + 4);
    buffer_le(out, vtable_size, 2);
    buffer_le(out, 4 + 8 * count, 2);
    for (size_t i = 0; i < count; i++) buffer_le(out, present >> i & 1 ? 4 + 8 * i : 0, 2);
    link_to_end(out, link);
    buffer_le(out, vtable_size, 4);
    buffer_append(out, fields, 8 * count);
    return out->size - 8 * count;
}

size_t flat_add_vector(Buffer *out, size_t link, const void *items, size_t count, size_t size) {
    align(out, 4);
    link_to_end(out, link);
    buffer_le(out, count, 4);
    void *at = buffer_extend(out, count * size);
    if (at && items) memcpy(at, items, count * size);
    if (at && !items) memset(at, 0, count * size);
    return out->size - count * size;
}

void flat_add_string(Buffer *out, size_t link, Bytes text) {
    flat_add_vector(out, link, text.data, text.size, 1);
    buffer_le(out, 0, 1);
}

static uint64_t load(Flat *flat, uint64_t position, size_t width) {
    Cursor c = cursor_over(flat->bytes.data, flat->bytes.size);
    cursor_take(&c, position);
    uint64_t value = cursor_le(&c, width);
    flat->failed |= c.failed;
    return flat->failed ? 0 : value;
}

static size_t follow(Flat *flat, size_t link) {
    size_t offset = load(flat, link, 4);
    flat->failed |= !offset;
    return flat->failed ? 0 : link + offset;
}

/* 0 if the field is absent. */
static size_t field_position(FlatTable table, size_t field) {
    if (!table.position) return 0;
    uint64_t vtable = table.position - (uint64_t)(int32_t)load(table.flat, table.position, 4);
    size_t slot = 4 + 2 * field;
    if (slot + 2 > load(table.flat, vtable, 2)) return 0;
    size_t offset = load(table.flat, vtable + slot, 2);
    return offset ? table.position + offset : 0;
}

FlatTable flat_root(Flat *flat) {
    return (FlatTable){flat, follow(flat, 0)};
}

int64_t flat_integer(FlatTable table, size_t field, size_t width, int64_t fallback) {
    size_t position = field_position(table, field), shift = 64 - 8 * width;
    return position ? (int64_t)(load(table.flat, position, width) << shift) >> shift : fallback;
}

FlatTable flat_table(FlatTable table, size_t field) {
    size_t link = field_position(table, field);
    return (FlatTable){table.flat, link ? follow(table.flat, link) : 0};
}

FlatVector flat_vector(FlatTable table, size_t field, size_t item_size) {
    Flat *flat = table.flat;
    size_t position = flat_table(table, field).position;
    if (!position) return (FlatVector){.flat = flat};
    size_t count = load(flat, position, 4);
    flat->failed |= count > (flat->bytes.size - position - 4) / item_size;
    return flat->failed ? (FlatVector){.flat = flat} : (FlatVector){flat, position + 4, count};
}

Bytes flat_string(FlatTable table, size_t field) {
    Cursor text = flat_items(flat_vector(table, field, 1), 1);
    return (Bytes){text.at, text.left};
}

FlatTable flat_table_at(FlatVector vector, size_t index) {
    return (FlatTable){vector.flat, follow(vector.flat, vector.position + 4 * index)};
}

Cursor flat_items(FlatVector vector, size_t item_size) {
    return cursor_over(vector.flat->bytes.data + vector.position, vector.count * item_size);
}

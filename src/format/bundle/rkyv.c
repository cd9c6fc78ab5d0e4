#include "format/bundle/rkyv.h"

#include "array/dataset.h"

enum { MAP_LENGTH = 8, MAP_CAPACITY = 16, MAP_ITEMS = 24, PROBE_WIDTH = 16, EMPTY_SLOT = 0xFF };

const uint8_t *archive_open(Bytes bytes, size_t root_size, Archive *out) {
    *out = (Archive){bytes, bytes.size, bytes.size < root_size};
    return out->failed ? NULL : bytes.data + bytes.size - root_size;
}

static Items follow(Archive *archive, const uint8_t *base, uint64_t offset, uint64_t count,
                    size_t item_size) {
    uint64_t position = (uint64_t)(base - archive->bytes.data) + offset, size;
    archive->failed |= __builtin_mul_overflow(count, item_size, &size) ||
                       position > archive->bytes.size || size > archive->bytes.size - position ||
                       size > archive->unvisited;
    if (archive->failed) return (Items){archive->bytes.data, 0};
    archive->unvisited -= size;
    return (Items){archive->bytes.data + position, count};
}

Items archive_vec(Archive *archive, const uint8_t *field, size_t item_size) {
    return follow(archive, field, load_le(field, 8), load_le(field + 8, 8), item_size);
}

const uint8_t *archive_box(Archive *archive, const uint8_t *field, size_t size) {
    Items one = follow(archive, field, load_le(field, 8), 1, size);
    return one.count ? one.at : NULL;
}

Text archive_string(Archive *archive, const uint8_t *field) {
    if ((field[0] & 0xC0) != 0x80) {
        const uint8_t *end = memchr(field, 0xFF, RKYV_STRING);
        return text_borrow((const char *)field, end ? (uint32_t)(end - field) : RKYV_STRING);
    }
    uint64_t word = load_le(field, 8), length = (word & 0x3F) | word >> 8 << 6;
    archive->failed |= length > UINT32_MAX;
    Items text = follow(archive, field, load_le(field + 8, 8), length, 1);
    return text_borrow((const char *)text.at, (uint32_t)text.count);
}

char *archive_name(Archive *archive, const uint8_t *field, Arena *arena) {
    Text text = archive_string(archive, field);
    return name_copy(arena, text_data(&text), text.size);
}

Items archive_map(Archive *archive, const uint8_t *field, size_t item_size) {
    return follow(archive, field + MAP_ITEMS, load_le(field + MAP_ITEMS, 8),
                  load_le(field + MAP_LENGTH, 8), item_size);
}

static uint64_t align(Buffer *out, size_t alignment) {
    if (out->size % alignment) buffer_le(out, 0, alignment - out->size % alignment);
    return out->size;
}

Run archiver_begin(const Archiver *archiver) {
    return (Run){archiver->open.size, archiver->pointers.size};
}

size_t archiver_add(Archiver *archiver, size_t size) {
    size_t place = archiver->open.size;
    void *value = buffer_extend(&archiver->open, size);
    if (value) memset(value, 0, size);
    return place;
}

Target archiver_end(Archiver *archiver, Run run, size_t item_size) {
    size_t size = archiver->open.size - run.start;
    Target target = {align(&archiver->out, 8), size / item_size};
    if (archiver->open.failed || !size) return target;
    for (size_t at = run.pointers; at < archiver->pointers.size; at += sizeof(uint64_t)) {
        uint64_t place = load_le(archiver->pointers.data + at, 8);
        uint64_t own_position = target.position + place - run.start;
        archiver_set(archiver, place, load_le(archiver->open.data + place, 8) - own_position, 8);
    }
    buffer_append(&archiver->out, archiver->open.data + run.start, size);
    archiver->open.size = run.start;
    archiver->pointers.size = run.pointers;
    return target;
}

Target archiver_numbers(Archiver *archiver, const void *numbers, size_t count, size_t width) {
    Target target = {align(&archiver->out, width), count};
    if (count) buffer_append(&archiver->out, numbers, count * width);
    return target;
}

void archiver_set(Archiver *archiver, size_t place, uint64_t value, size_t width) {
    if (!archiver->open.failed) memcpy(archiver->open.data + place, &value, width);
}

static void set_pointer(Archiver *archiver, size_t place, uint64_t position) {
    archiver_set(archiver, place, position, 8);
    buffer_le(&archiver->pointers, place, 8);
}

void archiver_set_vec(Archiver *archiver, size_t place, Target target) {
    set_pointer(archiver, place, target.position);
    archiver_set(archiver, place + 8, target.count, 8);
}

void archiver_set_string(Archiver *archiver, size_t place, const char *text, size_t length) {
    if (archiver->open.failed) return;
    if (length <= RKYV_STRING) {
        memcpy(memset(archiver->open.data + place, 0xFF, RKYV_STRING), text, length);
        return;
    }
    archiver_set(archiver, place, (length & 0x3F) | 0x80 | length >> 6 << 8, 8);
    /* The offset counts from the start of the field, 8 bytes before its own place. */
    set_pointer(archiver, place + 8, archiver_numbers(archiver, text, length, 1).position + 8);
}

/* FxHash, over a string and the end mark that Rust adds to it. */
static uint64_t hash_key(const char *key) {
    const uint64_t multiplier = 0x517CC1B727220A95;
    uint64_t hash = 0;
    for (size_t left = strlen(key), width = 8; width; width /= 2)
        for (; left >= width; left -= width, key += width)
            hash = ((hash << 5 | hash >> 59) ^ load_le((const uint8_t *)key, width)) * multiplier;
    return ((hash << 5 | hash >> 59) ^ 0xFF) * multiplier;
}

/* A Swiss table: slots in reverse order, then a control byte for each. Gives where those start. */
static uint64_t write_table(Buffer *out, const char *const *keys, size_t count, size_t capacity) {
    size_t starts = (capacity + PROBE_WIDTH - 1) / PROBE_WIDTH * PROBE_WIDTH;
    size_t controls = starts + PROBE_WIDTH - 1, mask = SIZE_MAX >> __builtin_clzl(controls - 1);
    uint64_t position = align(out, 8) + capacity * sizeof(uint64_t);
    uint8_t *slots = buffer_extend(out, capacity * sizeof(uint64_t) + controls);
    if (!slots) return 0;
    uint8_t *control = out->data + position;
    memset(slots, 0, capacity * sizeof(uint64_t));
    memset(control, EMPTY_SLOT, controls);
    for (uint64_t item = 0; item < count; item++) {
        uint64_t hash = hash_key(keys[item]);
        size_t start = hash % capacity, stride = 0;
        const uint8_t *empty;
        while (start >= starts || !(empty = memchr(control + start, EMPTY_SLOT, PROBE_WIDTH)))
            start = (start + (stride += PROBE_WIDTH)) & mask;
        size_t slot = (size_t)(empty - control) % capacity;
        memcpy(control - (slot + 1) * sizeof item, &item, sizeof item);
        control[slot] = (uint8_t)(hash >> 57);
        if (capacity + slot < controls) control[capacity + slot] = control[slot];
    }
    return position;
}

void archiver_set_map(Archiver *archiver, size_t place, const char *const *keys, const void *values,
                      size_t value_size, size_t count) {
    size_t capacity = count ? MAX(count * 8 / 7, count + 1) : 0;
    if (count)
        set_pointer(archiver, place, write_table(&archiver->out, keys, count, capacity));
    else
        archiver_set(archiver, place, 1, 8);
    archiver_set(archiver, place + MAP_LENGTH, count, 8);
    archiver_set(archiver, place + MAP_CAPACITY, capacity, 8);
    size_t item_size = RKYV_STRING + (value_size + 7) / 8 * 8;
    Run run = archiver_begin(archiver);
    for (size_t i = 0; i < count; i++) {
        size_t item = archiver_add(archiver, item_size);
        archiver_set_string(archiver, item, keys[i], strlen(keys[i]));
        if (archiver->open.failed) return;
        memcpy(archiver->open.data + item + RKYV_STRING, (const char *)values + i * value_size,
               value_size);
    }
    set_pointer(archiver, place + MAP_ITEMS, archiver_end(archiver, run, item_size).position);
}

Buffer *archiver_suspend(Archiver *archiver) {
    Buffer *out = &archiver->out;
    uint64_t sizes[] = {out->size, archiver->open.size};
    out->failed |= archiver->open.failed || archiver->pointers.failed;
    if (archiver->open.size) buffer_append(out, archiver->open.data, archiver->open.size);
    if (archiver->pointers.size)
        buffer_append(out, archiver->pointers.data, archiver->pointers.size);
    buffer_append(out, sizes, sizeof sizes);
    archiver->open.size = archiver->pointers.size = 0;
    return out;
}

void archiver_resume(Archiver *archiver, const Buffer *suspended) {
    if ((archiver->out.failed |= suspended->failed)) return;
    const uint8_t *end = suspended->data + suspended->size - 2 * sizeof(uint64_t);
    const uint8_t *values = suspended->data + load_le(end, 8),
                  *pointers = values + load_le(end + 8, 8);
    uint64_t position = align(&archiver->out, 8), first = archiver->open.size;
    buffer_append(&archiver->out, suspended->data, (size_t)(values - suspended->data));
    buffer_append(&archiver->open, values, (size_t)(pointers - values));
    for (; pointers < end; pointers += sizeof(uint64_t)) {
        uint64_t place = load_le(pointers, 8);
        set_pointer(archiver, first + place, position + load_le(values + place, 8));
    }
}

Status archiver_status(const Archiver *archiver, Error *err) {
    bool failed = archiver->out.failed || archiver->open.failed || archiver->pointers.failed;
    return failed ? error_nomem(err) : ST_OK;
}

void archiver_free(Archiver *archiver) {
    buffer_free(&archiver->out);
    buffer_free(&archiver->open);
    buffer_free(&archiver->pointers);
}

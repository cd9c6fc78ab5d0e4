#include "format/atlas/attributes.h"

#include <fnmatch.h>
#include <stdio.h>

#include "array/calendar.h"
#include "format/atlas/layout.h"

enum { STRING_TAG = 11 };

bool attribute_revive_time(Values *values, Arena *arena) {
    static const char form[] =
        "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9][T ][0-9][0-9]:[0-9][0-9]:"
        "[0-9][0-9]?(.+([0-9]))@(Z|[-+][0-9][0-9]:[0-9][0-9])";
    static const char unit[] = "nanoseconds since ";
    const Text *text = values->data;
    char units[64];
    if (values->type != TYPE_TEXT || values->count != 1 || text->size >= sizeof units - sizeof unit)
        return true;
    int length = snprintf(units, sizeof units, "%s%.*s", unit, (int)text->size, text_data(text));
    Text spelling = text_borrow(units, (uint32_t)length);
    TimeUnits time;
    if (fnmatch(form, units + strlen(unit), FNM_EXTMATCH | FNM_CASEFOLD) ||
        !time_units_parse(&spelling, NULL, &time) || time.type != TYPE_TIME_NS ||
        time.epoch != (int64_t)time.epoch)
        return true;
    *values =
        (Values){TYPE_TIME_NS, 1, arena_copy(arena, &(int64_t){(int64_t)time.epoch}, 8), NULL};
    return values->data;
}

static bool take_text(AttributePool *pool, Type type, const uint8_t *at, Text *out) {
    if (type == TYPE_BLOB) {
        Items bytes = archive_vec(pool->archive, at, 1);
        return text_copy(pool->arena, (const char *)bytes.at, (uint32_t)bytes.count, out);
    }
    if (pool->is_old) {
        Text text = archive_string(pool->archive, at);
        return text_copy(pool->arena, text_data(&text), text.size, out);
    }
    uint64_t index = load_le(at, 4);
    pool->archive->failed |= index >= pool->string_count;
    *out = index < pool->string_count ? pool->texts[index] : text_borrow("", 0);
    return true;
}

static Status take_value(AttributePool *pool, const uint8_t *at, Values *out, Error *err) {
    if (at[0] >= 2 * SCALAR_DTYPES) return error_set(err, ST_CORRUPT, "damaged attribute");
    Type type = atlas_dtypes[at[0] % SCALAR_DTYPES].type;
    size_t size = type == TYPE_TEXT && !pool->is_old ? sizeof(uint32_t) : type_size(type);
    Items items = at[0] < SCALAR_DTYPES ? (Items){at + MIN(size, RKYV_PAYLOAD), 1}
                                        : archive_vec(pool->archive, at + RKYV_PAYLOAD, size);
    *out =
        (Values){type, items.count, arena_alloc(pool->arena, items.count, type_size(type)), NULL};
    if (!out->data) return error_nomem(err);
    if (!type_is_text(type)) memcpy(out->data, items.at, items.count * size);
    for (size_t i = 0; i < items.count; i++) {
        if (type == TYPE_BOOL) ((uint8_t *)out->data)[i] = items.at[i] != 0;
        if (type_is_text(type) &&
            !take_text(pool, type, items.at + i * size, (Text *)out->data + i))
            return error_nomem(err);
    }
    return !pool->is_old || attribute_revive_time(out, pool->arena) ? ST_OK : error_nomem(err);
}

Status attribute_pool_open(Archive *archive, const uint8_t *root, bool is_old, Arena *arena,
                           AttributePool *out, Error *err) {
    Items strings =
        archive_vec(archive, root + (is_old ? OLD_ROOT_KEYS : ROOT_STRINGS), RKYV_STRING);
    Items values = is_old ? archive_vec(archive, root + OLD_ROOT_VALUES, VALUE_SIZE) : (Items){0};
    *out = (AttributePool){.archive = archive,
                           .arena = arena,
                           .is_old = is_old,
                           .names = ARENA_NEW(arena, const char *, strings.count),
                           .texts = ARENA_NEW(arena, Text, strings.count),
                           .string_count = strings.count,
                           .values = ARENA_NEW(arena, Values, values.count),
                           .value_count = values.count};
    if (!out->names || !out->texts || !out->values) return error_nomem(err);
    for (size_t i = 0; i < strings.count; i++) {
        Text text = archive_string(archive, strings.at + i * RKYV_STRING);
        if (!text_make_utf8(arena, &text) ||
            !(out->names[i] = arena_strndup(arena, text_data(&text), text.size)))
            return error_nomem(err);
        out->texts[i] = text_borrow(out->names[i], text.size);
    }
    for (size_t i = 0; i < values.count; i++)
        TRY(take_value(out, values.at + i * VALUE_SIZE, &out->values[i], err));
    return ST_OK;
}

/* A record that was copied into a later layer may keep indices that are out of range. */
static Status take_pairs(AttributePool *pool, const uint8_t *record, Attributes *out, Error *err) {
    if (record[OLD_INDEX_WIDTH] > 2) return error_set(err, ST_CORRUPT, "damaged attribute");
    size_t width = sizeof(uint16_t) << record[OLD_INDEX_WIDTH];
    Items pairs = archive_vec(pool->archive, record + OLD_ATTRIBUTES, 2 * width);
    Attribute *items = arena_alloc(pool->arena, pairs.count, sizeof *items);
    if (!items) return error_nomem(err);
    *out = (Attributes){items, 0};
    for (const uint8_t *at = pairs.at; at < pairs.at + pairs.count * 2 * width; at += 2 * width) {
        uint64_t key = load_le(at, width), value = load_le(at + width, width);
        if (key < pool->string_count && value < pool->value_count)
            items[out->count++] = (Attribute){pool->names[key], pool->values[value]};
    }
    return ST_OK;
}

Status attribute_pool_take(AttributePool *pool, const uint8_t *record, Attributes *out,
                           Error *err) {
    if (pool->is_old) return take_pairs(pool, record, out, err);
    Items stored = archive_vec(pool->archive, record + ARRAY_ATTRIBUTES, ATTRIBUTE_SIZE);
    *out = pool->last;
    if (pool->last_items.at && stored.count == pool->last_items.count &&
        !memcmp(stored.at, pool->last_items.at, stored.count * ATTRIBUTE_SIZE))
        return ST_OK;
    Attribute *items = arena_alloc(pool->arena, stored.count, sizeof *items);
    if (!items) return error_nomem(err);
    *out = pool->last = (Attributes){items, stored.count};
    pool->last_items = stored;
    for (size_t i = 0; i < stored.count; i++) {
        const uint8_t *at = stored.at + i * ATTRIBUTE_SIZE;
        if (load_le(at, 4) >= pool->string_count)
            return error_set(err, ST_CORRUPT, "damaged attribute");
        items[i].name = pool->names[load_le(at, 4)];
        TRY(take_value(pool, at + ATTRIBUTE_VALUE, &items[i].values, err));
        /* Equal pointers lead to different values. */
        if (at[ATTRIBUTE_VALUE] > STRING_TAG) pool->last_items.at = NULL;
    }
    return ST_OK;
}

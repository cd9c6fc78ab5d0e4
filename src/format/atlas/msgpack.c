#include "format/atlas/msgpack.h"

#include <math.h>

enum { MAX_DEPTH = 64 };
enum { NIL = 0xC0, FALSE = 0xC2, TRUE = 0xC3, FLOAT32 = 0xCA, FLOAT64 = 0xCB, INT8 = 0xD0 };

/* A kind of value whose number or length is in its first byte if small, and else follows it. */
typedef struct {
    uint8_t short_tag, short_count;
    uint8_t long_tag, least_width, most_width; /* each next tag doubles the width */
} Kind;

static const Kind number_kind = {0x00, 128, 0xCC, 1, 8}, string_kind = {0xA0, 32, 0xD9, 1, 4},
                  array_kind = {0x90, 16, 0xDC, 2, 4}, map_kind = {0x80, 16, 0xDE, 2, 4};

/* Consumes nothing if the next value is of another kind. */
static bool take(Cursor *c, const Kind *kind, uint64_t *out) {
    Cursor next = *c;
    uint64_t tag = cursor_le(&next, 1), step = tag - kind->long_tag;
    if (tag - kind->short_tag < kind->short_count)
        *out = tag - kind->short_tag;
    else if (step < 4 && kind->least_width << step <= kind->most_width)
        *out = cursor_be(&next, (size_t)kind->least_width << step);
    else
        return false;
    *c = next;
    return !c->failed;
}

static uint64_t expect(Cursor *c, const Kind *kind) {
    uint64_t value = 0;
    c->failed |= !take(c, kind, &value);
    return value;
}

uint64_t msgpack_number(Cursor *c) {
    return expect(c, &number_kind);
}

Bytes msgpack_string(Cursor *c) {
    Cursor text = cursor_split(c, expect(c, &string_kind));
    return (Bytes){text.failed ? (const uint8_t *)"" : text.at, text.left};
}

size_t msgpack_array(Cursor *c) {
    uint64_t count = expect(c, &array_kind);
    c->failed |= count > c->left;
    return c->failed ? 0 : count;
}

static json_t *take_scalar(Cursor *c) {
    uint64_t tag = cursor_le(c, 1);
    if (tag == NIL) return json_null();
    if (tag == FALSE || tag == TRUE) return json_boolean(tag == TRUE);
    if (tag >= 0xE0) return json_integer((int8_t)tag);
    if (tag - INT8 < 4) {
        size_t width = (size_t)1 << (tag - INT8), unused = 64 - 8 * width;
        return json_integer((int64_t)(cursor_be(c, width) << unused) >> unused);
    }
    if (tag != FLOAT32 && tag != FLOAT64) return NULL;
    union {
        uint64_t bits;
        float single;
        double real;
    } number = {cursor_be(c, tag == FLOAT32 ? 4 : 8)};
    double real = tag == FLOAT32 ? number.single : number.real;
    return isfinite(real) ? json_real(real) : json_null();
}

static json_t *take_value(Cursor *c, int depth) {
    uint64_t count;
    json_t *value;
    if (depth > MAX_DEPTH) {
        value = NULL;
    } else if (take(c, &number_kind, &count)) {
        value = count > INT64_MAX ? json_real((double)count) : json_integer((json_int_t)count);
    } else if (take(c, &string_kind, &count)) {
        value = json_stringn((const char *)cursor_take(c, count), count);
    } else if (take(c, &array_kind, &count)) {
        for (value = json_array(); count-- && !c->failed;)
            c->failed |= json_array_append_new(value, take_value(c, depth + 1)) != 0;
    } else if (take(c, &map_kind, &count)) {
        for (value = json_object(); count-- && !c->failed;) {
            Bytes key = msgpack_string(c);
            json_t *item = take_value(c, depth + 1);
            c->failed |= json_object_setn_new(value, (const char *)key.data, key.size, item) != 0;
        }
    } else {
        value = take_scalar(c);
    }
    c->failed |= !value;
    if (c->failed) json_decref(value);
    return c->failed ? NULL : value;
}

json_t *msgpack_value(Cursor *c) {
    return take_value(c, 0);
}

static void put(Buffer *out, const Kind *kind, uint64_t value) {
    if (value < kind->short_count) {
        buffer_le(out, kind->short_tag + value, 1);
        return;
    }
    size_t tag = kind->long_tag, width = kind->least_width;
    for (; width < kind->most_width && value >> 8 * width; width *= 2) tag++;
    buffer_le(out, tag, 1);
    buffer_le(out, __builtin_bswap64(value) >> (64 - 8 * width), width);
}

void msgpack_put_number(Buffer *out, uint64_t number) {
    put(out, &number_kind, number);
}

void msgpack_put_string(Buffer *out, const char *text) {
    size_t length = strlen(text);
    put(out, &string_kind, length);
    buffer_append(out, text, length);
}

void msgpack_put_array(Buffer *out, size_t count) {
    put(out, &array_kind, count);
}

void msgpack_put_map(Buffer *out, size_t count) {
    put(out, &map_kind, count);
}

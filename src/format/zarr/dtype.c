#include "format/zarr/dtype.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/cursor.h"

enum { MAX_CELL_SIZE = 64 << 20 };

typedef struct TimeUnit {
    const char *code, *name;
    int64_t ticks; /* of the model's type; for years and months, minus the number of months */
} TimeUnit;

static const TimeUnit time_units[] = {
    {"Y", "years", -12},
    {"M", "months", -1},
    {"W", "weeks", 7 * SECONDS_PER_DAY *MICROS_PER_SECOND},
    {"D", "days", SECONDS_PER_DAY *MICROS_PER_SECOND},
    {"h", "hours", 3600 * MICROS_PER_SECOND},
    {"m", "minutes", 60 * MICROS_PER_SECOND},
    {"s", "seconds", MICROS_PER_SECOND},
    {"ms", "milliseconds", 1000},
    {"us", "microseconds", 1},
    {"μs", "microseconds", 1},
    {"ns", "nanoseconds", 1},
};

static const struct {
    const char *code, *name;
    CellKind kind;
    Type type;
    size_t size;
} simple_types[] = {
    {"i1", "int8", CELL_NUMBER, TYPE_I8, 1},
    {"u1", "uint8", CELL_NUMBER, TYPE_U8, 1},
    {"i2", "int16", CELL_NUMBER, TYPE_I16, 2},
    {"u2", "uint16", CELL_NUMBER, TYPE_U16, 2},
    {"i4", "int32", CELL_NUMBER, TYPE_I32, 4},
    {"u4", "uint32", CELL_NUMBER, TYPE_U32, 4},
    {"i8", "int64", CELL_NUMBER, TYPE_I64, 8},
    {"u8", "uint64", CELL_NUMBER, TYPE_U64, 8},
    {"f4", "float32", CELL_NUMBER, TYPE_F32, 4},
    {"f8", "float64", CELL_NUMBER, TYPE_F64, 8},
    {"f2", "float16", CELL_HALF, TYPE_F32, 2},
    {"b1", "bool", CELL_BOOL, TYPE_BOOL, 1},
    {"O", "string", CELL_VARIABLE, TYPE_TEXT, 0},
    {"O", "bytes", CELL_VARIABLE, TYPE_BLOB, 0},
    {"O", "variable_length_bytes", CELL_VARIABLE, TYPE_BLOB, 0},
};

static bool set_time(bool is_delta, const char *code, size_t length, int64_t multiple, Dtype *out) {
    for (const TimeUnit *unit = time_units; unit < time_units + COUNT_OF(time_units); unit++)
        if (strlen(unit->code) == length && !memcmp(unit->code, code, length)) out->unit = unit;
    if (!out->unit || multiple < 1 || multiple > INT32_MAX) return false;
    out->kind = is_delta ? CELL_TIMEDELTA : CELL_DATETIME;
    out->type = is_delta ? TYPE_I64 : *code == 'n' ? TYPE_TIME_NS : TYPE_TIME;
    out->size = sizeof(int64_t);
    out->multiple = multiple;
    return true;
}

/* `letter` is NumPy's. */
static bool set_fixed_text(char letter, int64_t size, Dtype *out) {
    out->kind = letter == 'U' ? CELL_UTF32 : CELL_BYTES;
    out->type = letter == 'V' ? TYPE_BLOB : TYPE_TEXT;
    out->size = (size_t)size;
    return size > 0 && size <= MAX_CELL_SIZE && (letter != 'U' || size % 4 == 0);
}

static bool parse_configured(const char *name, const json_t *configuration, Dtype *out) {
    int64_t size = json_integer_value(json_object_get(configuration, "length_bytes"));
    if (!strcmp(name, "fixed_length_utf32")) return set_fixed_text('U', size, out);
    if (!strcmp(name, "null_terminated_bytes")) return set_fixed_text('S', size, out);
    if (!strcmp(name, "raw_bytes")) return set_fixed_text('V', size, out);
    bool is_delta = !strcmp(name, "numpy.timedelta64");
    if (!is_delta && strcmp(name, "numpy.datetime64")) return false;
    const char *code = metadata_text(configuration, "unit");
    return set_time(is_delta, code, strlen(code),
                    json_integer_value(json_object_get(configuration, "scale_factor")), out);
}

/* Such as U12, M8[10s] and, in version 3, r16. */
static bool parse_sized(const char *code, Dtype *out) {
    char *rest;
    int64_t size = strtoll(code + 1, &rest, 10);
    if (size < 0 || size > MAX_CELL_SIZE) return false;
    if (strchr("SUV", *code))
        return !*rest && set_fixed_text(*code, *code == 'U' ? 4 * size : size, out);
    if (*code == 'r') return !*rest && size % 8 == 0 && set_fixed_text('V', size / 8, out);
    if (!strchr("Mm", *code) || *rest != '[') return false;
    char *unit;
    int64_t multiple = strtoll(rest + 1, &unit, 10);
    return set_time(*code == 'm', unit, strcspn(unit, "]"), unit == rest + 1 ? 1 : multiple, out);
}

bool dtype_parse(const json_t *spelling, Dtype *out) {
    const char *name =
        json_is_string(spelling) ? json_string_value(spelling) : metadata_text(spelling, "name");
    *out = (Dtype){.is_big_endian = *name == '>'};
    if (*name && strchr("<>|=", *name)) name++;
    for (size_t i = 0; i < COUNT_OF(simple_types); i++) {
        if (strcmp(name, simple_types[i].code) && strcmp(name, simple_types[i].name)) continue;
        out->kind = simple_types[i].kind;
        out->type = simple_types[i].type;
        out->size = simple_types[i].size;
        return true;
    }
    if (json_is_object(spelling))
        return parse_configured(name, json_object_get(spelling, "configuration"), out);
    return *name && parse_sized(name, out);
}

const char *dtype_unit_name(const Dtype *dtype) {
    return dtype->unit->name;
}

static bool scale_time(const Dtype *dtype, int64_t *time) {
    if (__builtin_mul_overflow(*time, dtype->multiple, time)) return false;
    if (dtype->kind == CELL_TIMEDELTA) return true;
    int64_t ticks = dtype->unit->ticks;
    if (ticks < 0) {
        if (*time < INT32_MIN || *time > INT32_MAX) return false;
        int64_t months = *time * -ticks, years = floor_div(months, 12);
        *time = date_to_days((Date){1970 + years, (int)(months - years * 12) + 1, 1});
        ticks = SECONDS_PER_DAY * MICROS_PER_SECOND;
    }
    return !__builtin_mul_overflow(*time, ticks, time);
}

Status dtype_convert(const Dtype *dtype, void *stored, size_t count, void *out, Error *err) {
    if (dtype->is_big_endian) swap_bytes(stored, count, dtype->size);
    if (dtype->kind == CELL_HALF)
        widen_halves(stored, count, out);
    else if (stored != out)
        memcpy(out, stored, count * dtype->size);
    if (dtype->kind == CELL_BOOL)
        for (uint8_t *cell = out; cell < (uint8_t *)out + count; cell++) *cell = *cell != 0;
    if (dtype->unit)
        for (int64_t *cell = out; cell < (int64_t *)out + count; cell++)
            if (*cell != NOT_A_TIME && !scale_time(dtype, cell))
                return error_set(err, ST_LIMIT, "a time lies outside the range of timestamps");
    return ST_OK;
}

static size_t put_utf8(uint64_t code, uint8_t *out) {
    if (code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) code = 0xFFFD;
    size_t size = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (size_t i = size; --i; code >>= 6) out[i] = 0x80 | (code & 0x3F);
    *out = (uint8_t)(size > 1 ? 0xF00 >> size | code : code);
    return size;
}

Status dtype_convert_text(const Dtype *dtype, Bytes stored, Arena *arena, Text *out, Error *err) {
    if (dtype->kind != CELL_VARIABLE && dtype->type != TYPE_BLOB)
        while (stored.size && !stored.data[stored.size - 1]) stored.size--;
    if (dtype->kind != CELL_UTF32)
        return text_copy(arena, (const char *)stored.data, (uint32_t)stored.size, out)
                   ? ST_OK
                   : error_nomem(err);
    Cursor c = cursor_over(stored.data, (stored.size + 3) / 4 * 4);
    uint8_t *text = arena_alloc(arena, c.left, 1);
    if (!text) return error_nomem(err);
    size_t size = 0;
    while (c.left)
        size += put_utf8(dtype->is_big_endian ? cursor_be(&c, 4) : cursor_le(&c, 4), text + size);
    *out = text_borrow((const char *)text, (uint32_t)size);
    return ST_OK;
}

/* Version 2 lets a text array have a number as its fill value, which zarr-python spells out. */
static Status parse_text_fill(const Dtype *dtype, const json_t *value, Arena *arena, Text *out,
                              Error *err) {
    Bytes bytes = {(const uint8_t *)json_string_value(value), json_string_length(value)}, decoded;
    char digits[24];
    if (json_is_integer(value) && dtype->kind == CELL_VARIABLE)
        bytes = (Bytes){(const uint8_t *)digits,
                        (size_t)sprintf(digits, "%lld", json_integer_value(value))};
    Dtype spelled = *dtype;
    if (dtype->kind == CELL_UTF32)
        spelled.kind = CELL_BYTES;
    else if ((dtype->kind == CELL_BYTES || dtype->type == TYPE_BLOB) &&
             metadata_base64(value, arena, &decoded))
        bytes = decoded;
    return dtype_convert_text(&spelled, bytes, arena, out, err);
}

static uint16_t nearest_half(double value) {
    enum { SIGN = 0x8000, INFINITE = 0x7C00, QUIET = 0x7E00 };
    double size = fabs(value);
    if (!(size < 65520)) return isnan(value) ? QUIET : INFINITE | (value < 0 ? SIGN : 0);
    int exponent = size < 0x1p-14 ? -14 : ilogb(size);
    return (uint16_t)((signbit(value) ? SIGN : 0) + ((exponent + 14) << 10) +
                      lrint(ldexp(size, 10 - exponent)));
}

/* The bits of a stored cell, little-endian. */
static bool parse_bits(const Dtype *dtype, const json_t *value, uint64_t *out) {
    const char *text = json_string_value(value);
    char *end = NULL;
    long double number = json_is_true(value);
    if (text && !strncmp(text, "0x", 2)) {
        *out = strtoull(text, &end, 16);
        return !*end;
    }
    if (text && *text)
        number = strcmp(text, "NaT") ? strtold(text, &end) : NOT_A_TIME;
    else if (!json_is_boolean(value) && !metadata_number(value, &number))
        return false;
    float single = (float)number;
    double twice = (double)number;
    if (dtype->kind == CELL_HALF)
        *out = nearest_half(twice);
    else if (type_is_float(dtype->type))
        memcpy(out, dtype->type == TYPE_F32 ? (void *)&single : &twice, dtype->size);
    else if (number >= -0x1p63L && number < 0x1p64L)
        *out = number < 0 ? (uint64_t)(int64_t)number : (uint64_t)number;
    else
        return false;
    return !end || !*end;
}

Status dtype_parse_fill(const Dtype *dtype, const json_t *value, Arena *arena, const void **out,
                        Error *err) {
    Scalar *cell = ARENA_NEW(arena, Scalar, 1);
    if (!(*out = cell)) return error_nomem(err);
    if (!value || json_is_null(value)) {
        if (dtype->unit) cell->i = NOT_A_TIME;
        return ST_OK;
    }
    if (type_is_text(dtype->type)) return parse_text_fill(dtype, value, arena, &cell->text, err);
    uint64_t bits = 0;
    if (!parse_bits(dtype, value, &bits))
        return error_set(err, ST_CORRUPT, "fill_value does not suit its type");
    Dtype native = *dtype;
    native.is_big_endian = false;
    _Alignas(uint64_t) uint8_t stored[sizeof bits];
    return dtype_convert(&native, memcpy(stored, &bits, sizeof bits), 1, cell, err);
}

#include "array/type.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "array/calendar.h"

enum { NUMBER_TEXT_SIZE = 48 };
_Static_assert((int)NUMBER_TEXT_SIZE >= (int)TIME_TEXT_SIZE, "times are written there too");

Scalar values_get(const Values *values, size_t index) {
    const void *data = values->data;
    switch (values->type) {
    case TYPE_I8: return (Scalar){.i = ((const int8_t *)data)[index]};
    case TYPE_I16: return (Scalar){.i = ((const int16_t *)data)[index]};
    case TYPE_U16: return (Scalar){.i = ((const uint16_t *)data)[index]};
    case TYPE_I32: return (Scalar){.i = ((const int32_t *)data)[index]};
    case TYPE_U32: return (Scalar){.i = ((const uint32_t *)data)[index]};
    case TYPE_F32: return (Scalar){.f = ((const float *)data)[index]};
    case TYPE_F64: return (Scalar){.f = ((const double *)data)[index]};
    case TYPE_U8:
    case TYPE_BOOL:
    case TYPE_CHAR: return (Scalar){.i = ((const uint8_t *)data)[index]};
    case TYPE_TEXT:
    case TYPE_CALENDAR:
    case TYPE_BLOB: return (Scalar){.text = ((const Text *)data)[index]};
    default: return (Scalar){.i = ((const int64_t *)data)[index]};
    }
}

void values_set(const Values *values, size_t index, Scalar cell) {
    size_t size = type_size(values->type);
    if (values->type == TYPE_F32)
        ((float *)values->data)[index] = (float)cell.f;
    else
        memcpy((char *)values->data + index * size, &cell, size); /* low bytes come first */
}

int scalar_compare(Type type, Scalar a, Scalar b) {
    if (type_is_text(type)) return text_compare(&a.text, &b.text);
    if (type_is_float(type)) return (a.f > b.f) - (a.f < b.f);
    return type == TYPE_U64 ? (a.u > b.u) - (a.u < b.u) : (a.i > b.i) - (a.i < b.i);
}

/* The length of the well-formed multi-byte sequence at `at`, or 0 (Unicode, table 3-7). */
static size_t utf8_sequence(const uint8_t *at, size_t left) {
    size_t length = at[0] < 0xE0 ? 2 : at[0] < 0xF0 ? 3 : 4;
    if (at[0] < 0xC2 || at[0] > 0xF4 || length > left) return 0;
    uint8_t low = at[0] == 0xE0 ? 0xA0 : at[0] == 0xF0 ? 0x90 : 0x80;
    uint8_t high = at[0] == 0xED ? 0x9F : at[0] == 0xF4 ? 0x8F : 0xBF;
    if (at[1] < low || at[1] > high) return 0;
    for (size_t i = 2; i < length; i++)
        if ((at[i] & 0xC0) != 0x80) return 0;
    return length;
}

enum { ASCII_RUN = 256 };

/* The size of the whole runs at the start that are ASCII, as most long text is. */
KERNEL static size_t skip_ascii(const uint8_t *bytes, size_t size) {
    size_t at = 0;
    for (; size - at >= ASCII_RUN; at += ASCII_RUN) {
        uint8_t any = 0;
        for (size_t i = 0; i < ASCII_RUN; i++) any |= bytes[at + i];
        if (any & 0x80) break;
    }
    return at;
}

bool text_is_utf8(const void *text, size_t size) {
    const uint8_t *bytes = text;
    for (size_t i = size < ASCII_RUN ? 0 : skip_ascii(bytes, size), length; i < size; i += length) {
        uint64_t word = UINT64_MAX;
        /* The last word overlaps the one before it. */
        if (size >= sizeof word) memcpy(&word, bytes + MIN(i, size - sizeof word), sizeof word);
        if (!(word & UINT64_C(0x8080808080808080)))
            length = sizeof word;
        else if (!(length = bytes[i] < 0x80 ? 1 : utf8_sequence(bytes + i, size - i)))
            return false;
    }
    return true;
}

size_t text_characters(const char *text, size_t size) {
    size_t count = 0;
    for (size_t i = 0; i < size; i++) count += (text[i] & 0xC0) != 0x80;
    return count;
}

bool text_make_utf8(Arena *arena, Text *text) {
    const uint8_t *from = (const uint8_t *)text_data(text);
    /* With its padding, short text is checked a word at a time too. */
    if (text_is_utf8(from, MAX(text->size, TEXT_INLINE))) return true;
    uint8_t *to = text->size <= UINT32_MAX / 2 ? arena_alloc(arena, text->size, 2) : NULL;
    if (!to) return false;
    uint32_t size = 0;
    for (size_t i = 0; i < text->size; i++) {
        if (from[i] >= 0x80) to[size++] = 0xC0 | from[i] >> 6;
        to[size++] = from[i] >= 0x80 ? from[i] & 0xBF : from[i];
    }
    *text = text_borrow((const char *)to, size);
    return true;
}

/* %g drops trailing zeros, so the first try covers every shorter form too. */
static int write_shortest(double value, bool is_single, char *out) {
    for (int digits = is_single ? FLT_DIG : DBL_DIG;; digits++) {
        int length = snprintf(out, NUMBER_TEXT_SIZE, "%.*g", digits, value);
        double back = is_single ? strtof(out, NULL) : strtod(out, NULL);
        if (back == value || digits == DBL_DECIMAL_DIG) return length;
    }
}

double float_as_written(float value) {
    char text[NUMBER_TEXT_SIZE];
    write_shortest(value, true, text);
    return strtod(text, NULL);
}

static bool is_signed(Type integer) {
    return integer % 2 == TYPE_I8;
}

static Type merge_numbers(Type a, Type b) {
    if (!type_is_integer(a) || !type_is_integer(b)) return TYPE_F64;
    if (is_signed(a) == is_signed(b)) return MAX(a, b);
    Type with_sign = is_signed(a) ? a : b, without = is_signed(a) ? b : a;
    return without == TYPE_U64 ? TYPE_F64 : MAX(with_sign, without + 1);
}

Type type_merge(Type a, Type b) {
    if (a == b) return a;
    if (a == TYPE_BOOL && type_is_numeric(b)) return b;
    if (b == TYPE_BOOL && type_is_numeric(a)) return a;
    if (type_is_numeric(a) && type_is_numeric(b)) return merge_numbers(a, b);
    if (type_is_time(a) && type_is_time(b)) return TYPE_TIME_NS;
    if (type_is_time(MIN(a, b)) && MAX(a, b) == TYPE_CALENDAR) return TYPE_CALENDAR;
    return a == TYPE_BLOB || b == TYPE_BLOB ? TYPE_BLOB : TYPE_TEXT;
}

static int write_cell(Type type, Scalar cell, char *out) {
    if (type_is_float(type)) return write_shortest(cell.f, type == TYPE_F32, out);
    if (type_is_time(type))
        return time_write(CALENDAR_PROLEPTIC, cell.i, ticks_per_second(type), out);
    if (type == TYPE_BOOL) return snprintf(out, NUMBER_TEXT_SIZE, cell.i ? "true" : "false");
    if (type == TYPE_U64) return snprintf(out, NUMBER_TEXT_SIZE, "%" PRIu64, cell.u);
    return snprintf(out, NUMBER_TEXT_SIZE, "%" PRId64, cell.i);
}

static Status cast_to_text(const Values *values, Arena *arena, Text *out, Error *err) {
    for (size_t i = 0; i < values->count; i++) {
        char text[NUMBER_TEXT_SIZE];
        bool is_valid = !values->valid || values->valid[i];
        int length = is_valid ? write_cell(values->type, values_get(values, i), text) : 0;
        if (!text_copy(arena, text, (uint32_t)length, &out[i])) return error_nomem(err);
    }
    return ST_OK;
}

static Status cast_to_nanos(const Values *values, int64_t *out, Error *err) {
    const int64_t *micros = values->data;
    for (size_t i = 0; i < values->count; i++) {
        bool overflows = __builtin_mul_overflow(micros[i], 1000, &out[i]);
        if (!overflows || (values->valid && !values->valid[i])) continue;
        char text[TIME_TEXT_SIZE];
        int length = time_write(CALENDAR_PROLEPTIC, micros[i], MICROS_PER_SECOND, text);
        return error_set(err, ST_UNSUPPORTED,
                         "another file counts nanoseconds, and no such timestamp holds %.*s",
                         length, text);
    }
    return ST_OK;
}

KERNEL static void cast_to_double(const Values *values, double *restrict out) {
    size_t count = values->count;
    switch (values->type == TYPE_BOOL ? TYPE_U8 : values->type) {
#define WIDEN(tag, T)                                                               \
    case TYPE_##tag:                                                                \
        for (size_t i = 0; i < count; i++) out[i] = (double)((T *)values->data)[i]; \
        break;
        NUMERIC_TYPES(WIDEN)
#undef WIDEN
    default: break;
    }
}

/* From an integer or a boolean to a type that holds all of its values. */
static void cast_integers(const Values *values, Type to, void *out) {
    switch (to) {
#define STORE(tag, T)                                                                          \
    case TYPE_##tag:                                                                           \
        for (size_t i = 0; i < values->count; i++) ((T *)out)[i] = (T)values_get(values, i).i; \
        break;
        NUMERIC_TYPES(STORE)
#undef STORE
    default: break;
    }
}

Status values_cast(Values *values, Type to, Arena *arena, Error *err) {
    if (values->type != to && !type_is_text(values->type)) {
        void *cells = arena_alloc(arena, values->count, type_size(to));
        if (!cells) return error_nomem(err);
        if (type_is_text(to))
            TRY(cast_to_text(values, arena, cells, err));
        else if (to == TYPE_TIME_NS)
            TRY(cast_to_nanos(values, cells, err));
        else if (to == TYPE_F64)
            cast_to_double(values, cells);
        else
            cast_integers(values, to, cells);
        values->data = cells;
    }
    values->type = to;
    return ST_OK;
}

Status values_own(Values *values, Arena *arena, Error *err) {
    Text *cells = arena_copy(arena, values->data, values->count * type_size(values->type));
    for (size_t i = 0; cells && type_is_text(values->type) && i < values->count; i++) {
        Text borrowed = values->valid && !values->valid[i] ? text_borrow("", 0) : cells[i];
        if (!text_copy(arena, text_data(&borrowed), borrowed.size, &cells[i])) cells = NULL;
    }
    return (values->data = cells) ? ST_OK : error_nomem(err);
}

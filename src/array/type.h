/* type.h: the types of cells, and arrays of decoded cells. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/arena.h"
#include "base/error.h"

// clang-format off
#define INTEGER_TYPES(X) \
    X(I8, int8_t) X(U8, uint8_t) X(I16, int16_t) X(U16, uint16_t) \
    X(I32, int32_t) X(U32, uint32_t) X(I64, int64_t) X(U64, uint64_t)
#define FLOAT_TYPES(X) X(F32, float) X(F64, double)
#define NUMERIC_TYPES(X) INTEGER_TYPES(X) FLOAT_TYPES(X)
// clang-format on

/* The file index stores these numbers: add new ones at the end. */
typedef enum {
    TYPE_I8,
    TYPE_U8,
    TYPE_I16,
    TYPE_U16,
    TYPE_I32,
    TYPE_U32,
    TYPE_I64,
    TYPE_U64,
    TYPE_F32,
    TYPE_F64,
    TYPE_BOOL,     /* one byte, 0 or 1 */
    TYPE_TIME,     /* int64_t microseconds since 1970 */
    TYPE_TIME_NS,  /* int64_t nanoseconds since 1970 */
    TYPE_TEXT,     /* Text; valid UTF-8 once decoded */
    TYPE_CALENDAR, /* Text: an ISO-8601 time in a calendar that no timestamp holds */
    TYPE_BLOB,     /* Text: any bytes */
    TYPE_CHAR,     /* one byte; only in files, where decoding turns it into text */
    TYPE_COUNT,
} Type;

static inline bool type_is_integer(Type type) {
    return type <= TYPE_U64;
}
static inline bool type_is_float(Type type) {
    return type == TYPE_F32 || type == TYPE_F64;
}
static inline bool type_is_numeric(Type type) {
    return type <= TYPE_F64;
}
static inline bool type_is_time(Type type) {
    return type == TYPE_TIME || type == TYPE_TIME_NS;
}
/* Whether its cells are Text. */
static inline bool type_is_text(Type type) {
    return type >= TYPE_TEXT && type <= TYPE_BLOB;
}

static inline size_t type_size(Type type) {
    static const uint8_t sizes[TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 1, 8, 8, 16, 16, 16, 1};
    return sizes[type];
}

enum { TEXT_INLINE = 12 };

/* Laid out like the engine's strings, so that short ones pass as they are. Up to TEXT_INLINE bytes
 * lie inside, padded with zeros; longer text is borrowed. Not NUL-terminated. */
typedef union {
    struct {
        uint32_t size;
        char bytes[TEXT_INLINE];
    };
    struct {
        uint32_t size;
        char prefix[4];
        const char *data;
    } far;
} Text;

/* Loads of a fixed size, which may overlap, spare a call to memcpy for each cell. */
static inline Text text_borrow(const char *bytes, uint32_t size) {
    uint32_t first = 0, last;
    uint64_t words[2] = {0, size > TEXT_INLINE ? (uintptr_t)bytes : 0};
    if (size >= 4) memcpy(&first, bytes, 4);
    for (uint32_t i = 0; size < 4 && i < size; i++) first |= (uint32_t)(uint8_t)bytes[i] << 8 * i;
    if (size > 8 && size <= TEXT_INLINE) {
        memcpy(&words[1], bytes + size - 8, 8);
        words[1] >>= 8 * (TEXT_INLINE - size);
    } else if (size > 4 && size <= 8) {
        memcpy(&last, bytes + size - 4, 4);
        words[1] = last >> 8 * (8 - size);
    }
    words[0] = (uint64_t)first << 32 | size;
    Text text;
    memcpy(&text, words, sizeof text);
    return text;
}

/* Copies long text into the arena; false when out of memory. */
static inline bool text_copy(Arena *arena, const char *bytes, uint32_t size, Text *out) {
    if (size > TEXT_INLINE && !(bytes = arena_copy(arena, bytes, size))) return false;
    *out = text_borrow(bytes, size);
    return true;
}

static inline const char *text_data(const Text *text) {
    return text->size <= TEXT_INLINE ? text->bytes : text->far.data;
}

/* Copies the bytes and returns their end. May write up to TEXT_INLINE bytes past that. */
static inline char *text_put(char *at, const Text *text) {
    if (text->size <= TEXT_INLINE)
        memcpy(at, text->bytes, TEXT_INLINE); /* a fixed size needs no call */
    else
        memcpy(at, text->far.data, text->size);
    return at + text->size;
}

/* Bytewise, as the engine orders text. */
static inline int text_compare(const Text *a, const Text *b) {
    int order = memcmp(text_data(a), text_data(b), MIN(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

/* One cell in the widest type of its family: `u` for TYPE_U64, `i` for the other integers, booleans
 * and times, `f` for floats. */
typedef union {
    int64_t i;
    uint64_t u;
    double f;
    Text text;
} Scalar;

/* Decoded cells. No valid cell is NaN, and a missing one holds harmless bytes of its type. */
typedef struct {
    Type type;
    size_t count;
    void *data;
    uint8_t *valid; /* 1 or 0 for each cell; NULL if all are valid */
} Values;

Scalar values_get(const Values *values, size_t index);
/* Leaves `valid` as it is. */
void values_set(const Values *values, size_t index, Scalar cell);
/* Orders two cells of one type. */
int scalar_compare(Type type, Scalar a, Scalar b);
bool text_is_utf8(const void *text, size_t size);
/* How many characters the bytes of UTF-8 hold. */
size_t text_characters(const char *text, size_t size);
/* Leaves UTF-8 as it is, and takes anything else as Latin-1; false when out of memory. */
bool text_make_utf8(Arena *arena, Text *text);
/* The double that a float's shortest decimal form means: 0.01 for 0.01f. */
double float_as_written(float value);
/* The narrowest type that holds both, as columns merge across files; text if nothing else does. */
Type type_merge(Type a, Type b);
/* Converts in place to a type that type_merge gave for this one. New cells die with arena. */
Status values_cast(Values *values, Type to, Arena *arena, Error *err);
/* Copies the cells and their long text into the arena. The validity stays where it is. */
Status values_own(Values *values, Arena *arena, Error *err);

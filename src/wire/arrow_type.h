/* arrow_type.h: the one table of Arrow types: format string, IPC description, layout and name. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "wire/arrow.h"

/* The members of the union Type in Schema.fbs. */
typedef enum {
    ARROW_NULL = 1,
    ARROW_INT,
    ARROW_FLOAT,
    ARROW_BINARY,
    ARROW_UTF8,
    ARROW_BOOL,
    ARROW_DECIMAL,
    ARROW_DATE,
    ARROW_TIME,
    ARROW_TIMESTAMP,
    ARROW_INTERVAL,
    ARROW_LIST,
    ARROW_STRUCT,
    ARROW_UNION,
    ARROW_FIXED_BINARY,
    ARROW_FIXED_LIST,
    ARROW_MAP,
    ARROW_DURATION,
    ARROW_LARGE_BINARY,
    ARROW_LARGE_UTF8,
    ARROW_LARGE_LIST,
    ARROW_RUN_END,
    ARROW_BINARY_VIEW,
    ARROW_UTF8_VIEW,
    ARROW_LIST_VIEW,
    ARROW_LARGE_LIST_VIEW,
} ArrowTag;

typedef enum {
    LAYOUT_NULL,
    LAYOUT_RUN_END,
    LAYOUT_SPARSE_UNION,
    LAYOUT_DENSE_UNION,
    LAYOUT_BITS, /* from here on, the first buffer is the validity */
    LAYOUT_FIXED,
    LAYOUT_BYTES,
    LAYOUT_VIEW,
    LAYOUT_LIST,
    LAYOUT_LIST_VIEW,
    LAYOUT_FIXED_LIST,
    LAYOUT_STRUCT,
} ArrowLayout;

typedef struct {
    const char *format; /* one that ends in ':' goes on with parameters */
    const char *name;
    ArrowTag tag;
    ArrowLayout layout;
    int32_t width;     /* bytes of a value or an offset, or items of a fixed list */
    int32_t fields[3]; /* the leading scalars of its table in Schema.fbs, such as its unit */
    const char *rest;  /* what follows the ':' */
} ArrowType;

static inline bool layout_has_validity(ArrowLayout layout) {
    return layout >= LAYOUT_BITS;
}

/* Without the variadic buffers of views. */
static inline int layout_buffer_count(ArrowLayout layout) {
    switch (layout) {
    case LAYOUT_NULL:
    case LAYOUT_RUN_END: return 0;
    case LAYOUT_SPARSE_UNION:
    case LAYOUT_FIXED_LIST:
    case LAYOUT_STRUCT: return 1;
    case LAYOUT_BYTES:
    case LAYOUT_LIST_VIEW: return 3;
    default: return 2;
    }
}

/* The tag is 0 if the format is unknown. Borrows the format. */
ArrowType arrow_type_parse(const char *format);
/* The table's row for a tag and its scalars, without parameters; NULL if there is none. */
const ArrowType *arrow_type_find(ArrowTag tag, const int32_t fields[3]);

static inline bool bit_get(const void *bits, int64_t index) {
    return ((const uint8_t *)bits)[index >> 3] >> (index & 7) & 1;
}

/* An item of a buffer of 4 or 8-byte offsets. */
static inline int64_t offset_get(const void *offsets, int32_t width, int64_t index) {
    return width == 4 ? ((const int32_t *)offsets)[index] : ((const int64_t *)offsets)[index];
}

static inline bool row_is_valid(const ArrowArray *array, int64_t row) {
    return !array->null_count || bit_get(array->buffers[0], row);
}

/* A row of an array of integers, such as dictionary indices. */
static inline int64_t integer_get(const ArrowType *type, const ArrowArray *array, int64_t row) {
    const void *values = array->buffers[1];
    bool is_signed = type->fields[1];
    switch (type->width) {
    case 1: return is_signed ? ((const int8_t *)values)[row] : ((const uint8_t *)values)[row];
    case 2: return is_signed ? ((const int16_t *)values)[row] : ((const uint16_t *)values)[row];
    case 4:
        return is_signed ? ((const int32_t *)values)[row]
                         : (int64_t)((const uint32_t *)values)[row];
    default: return ((const int64_t *)values)[row];
    }
}

/* A row of Utf8View or BinaryView. Up to ARROW_VIEW_INLINE bytes lie inside, from `prefix` on. */
typedef struct {
    int32_t size;
    char prefix[4];
    int32_t buffer, offset;
} ArrowView;

enum { ARROW_VIEW_INLINE = 12, ARROW_FIRST_VIEW_BUFFER = 2 };

static inline const char *view_bytes(const ArrowArray *array, const ArrowView *view) {
    if (view->size <= ARROW_VIEW_INLINE) return (const char *)view + sizeof view->size;
    return (const char *)array->buffers[ARROW_FIRST_VIEW_BUFFER + view->buffer] + view->offset;
}

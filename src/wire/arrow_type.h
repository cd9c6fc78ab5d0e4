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

/* cells.h: an Arrow array that is filled one value at a time, from a database's rows. */
#pragma once

#include <string.h>

#include "base/clock.h"
#include "wire/ipc_schema.h"

enum { DECIMAL_DIGITS = 38 };

typedef struct Cells {
    const IpcField *field;
    size_t count, capacity;
    uint8_t *validity, *values; /* the latter are offsets for text, blobs and lists */
    Buffer bytes;
    struct Cells *items; /* of a list */
    ArrowArray array, *child;
    const void *buffers[3];
} Cells;

/* `cells` is zeroed, and is to be freed also on failure. Borrows the field. */
Status cells_init(Cells *cells, const IpcField *field, size_t capacity, Error *err);
void cells_free(Cells *cells);
void cells_clear(Cells *cells);
/* Borrowed until the next change. */
ArrowArray *cells_array(Cells *cells);

/* Each function after this one adds a value, for which there must be room. */
Status cells_reserve(Cells *cells, size_t more, Error *err);

void cells_add_null(Cells *cells);
/* Text must be UTF-8. It joins what the caller has appended to `bytes` since the last value. */
Status cells_add_bytes(Cells *cells, const void *bytes, size_t size, Error *err);
/* Of the items that were added since the last one. */
void cells_add_list(Cells *cells);
/* magnitude * 10^exponent, exactly or not at all. */
Status cells_add_decimal(Cells *cells, bool is_negative, unsigned __int128 magnitude, int exponent,
                         Error *err);
/* A number such as -12.50, to decimals or doubles. A NUL must follow it. */
Status cells_add_digits(Cells *cells, const char *text, Error *err);
/* To dates or timestamps. A date that no calendar has, such as 0000-00-00, is NULL. */
void cells_add_moment(Cells *cells, Date date, int64_t micros_of_day);
/* The error for a number that the decimals cannot hold. */
Status cells_refuse_decimal(const Cells *cells, Error *err);

static inline void cells_add_fixed(Cells *cells, const void *value, size_t width) {
    memcpy(cells->values + cells->count++ * width, value, width);
}

static inline void cells_add_bool(Cells *cells, bool value) {
    uint8_t *byte = cells->values + cells->count / 8;
    unsigned place = cells->count++ % 8;
    *byte = (uint8_t)((place ? *byte : 0) | value << place);
}

static inline int64_t micros_of_clock(int64_t hour, int64_t minute, int64_t second) {
    return ((hour * 60 + minute) * 60 + second) * MICROS_PER_SECOND;
}

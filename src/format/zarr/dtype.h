/* dtype.h: the types of stored cells, and how they become the model's. */
#pragma once

#include "format/zarr/json.h"

#define NOT_A_TIME INT64_MIN

typedef enum {
    CELL_NUMBER,
    CELL_HALF,
    CELL_BOOL,
    CELL_DATETIME,
    CELL_TIMEDELTA,
    CELL_BYTES, /* padded with NULs, unless the type is TYPE_BLOB */
    CELL_UTF32,
    CELL_VARIABLE, /* a count, then each cell after its size */
} CellKind;

typedef struct {
    CellKind kind;
    Type type;
    size_t size; /* of a stored cell; 0 if it varies */
    bool is_big_endian;
    const struct TimeUnit *unit;
    int64_t multiple; /* of the unit, in one step of a time */
} Dtype;

/* NumPy's spelling or version 3's. False if it is unknown. */
bool dtype_parse(const json_t *spelling, Dtype *out);
/* What a timedelta counts, as CF spells it. */
const char *dtype_unit_name(const Dtype *dtype);
/* Gives one cell of the model's type, which dies with arena; zeros for null. */
Status dtype_parse_fill(const Dtype *dtype, const json_t *value, Arena *arena, const void **out,
                        Error *err);

/* For cells that are not text. Spoils `stored`, which may be `out` unless they are halves. */
Status dtype_convert(const Dtype *dtype, void *stored, size_t count, void *out, Error *err);
/* For text. Long text goes into arena. */
Status dtype_convert_text(const Dtype *dtype, Bytes stored, Arena *arena, Text *out, Error *err);

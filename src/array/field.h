/* field.h: reading a field's cells, with masking, unpacking, time and text decoded. */
#pragma once

#include "array/schema.h"

enum { MAX_MISSING_VALUES = 16 };

/* How stored numbers become numbers or timestamps, cell by cell. */
typedef struct Decoding {
    Type stored;  /* after _Unsigned */
    Type decoded; /* the field's */
    size_t missing_count;
    Scalar missing[MAX_MISSING_VALUES]; /* stored values; NaN is missing without being listed */
    bool is_packed;
    double scale, offset;            /* a packed cell is stored * scale + offset, rounded once */
    const struct TimeDecoding *time; /* NULL unless it is a time */
} Decoding;

/* Decodes any run of stored cells. `out` and `valid` each hold `count` and overlap nothing.
 * Returns whether all are valid. */
bool decode_cells(const Decoding *decoding, const void *stored, size_t count, void *out,
                  uint8_t *valid);

/* Sets `valid` alone, for cells that need no converting. Returns whether all are valid. */
bool mask_cells(const Decoding *decoding, const void *stored, size_t count, uint8_t *valid);

/* A field of one open dataset. Threads may share it, each with its own Reader. */
typedef struct {
    Dataset *dataset;
    const Field *field;
    const Variable *variable; /* NULL for an attribute or an index */
    uint64_t chunk[MAX_RANK]; /* along the field's dimensions; all 0 if any box is cheap */
    size_t stored_cell_size;  /* bytes read for one cell, which for text is a whole string */
    /* Whether dataset->read of `variable` over the field's own box, then decode_cells, gives the
     * field: true for plain numbers and timestamps. */
    bool is_direct;
    Decoding decoding;
    const Attribute *attribute; /* NULL unless the field is one */
} FieldReader;

/* `field` may come from any schema of this version of the file, provided that the dataset was
 * opened with the field wanted. A float time is read here, to see whether it snaps to seconds.
 * *out borrows the dataset and dies with arena. */
Status field_open(Dataset *dataset, const Schema *schema, const Field *field, Reader *reader,
                  Arena *arena, FieldReader *out, Error *err);
/* Reads a non-empty box over the field's dimensions, in C order. An attribute gives all its values.
 * *out is read-only, and dies with arena or the dataset. Errors name the variable. */
Status field_read(const FieldReader *field, const Box *box, Reader *reader, Arena *arena,
                  Values *out, Error *err);

/* datatype.h: what a stored cell holds, and how that becomes the model's cells. */
#pragma once

#include "format/hdf5/file.h"

typedef enum {
    STORED_PLAIN, /* as the model has it, but for byte order */
    STORED_BIT_FIELD,
    STORED_HALF,
    STORED_ODD_FLOAT,
    STORED_FIXED_TEXT,
    STORED_HEAP_TEXT,
    STORED_OPAQUE,
} Encoding;

typedef enum { TEXT_ENDS_AT_NUL, TEXT_NUL_PADDED, TEXT_SPACE_PADDED } TextPadding;

/* A type with no parts. */
typedef struct {
    const char *unsupported; /* why it cannot be read, or NULL */
    Type type;
    uint32_t size;
    uint32_t exponent_bias;
    uint16_t first_bit, bit_count; /* of an integer or a mantissa */
    uint8_t sign_bit, exponent_bit, exponent_count;
    uint8_t encoding, padding;
    bool is_big_endian, is_signed, has_implied_one;
} Atom;

/* One atom of a stored cell, or an array of them. */
typedef struct {
    Atom atom;
    const char *path; /* "" for a whole cell, else "/member/inner" */
    uint32_t offset, rank;
    const uint64_t *shape, *strides;
} Member;

/* Points into itself, so it must not be copied. */
typedef struct {
    uint32_t size;
    Member *members;
    size_t member_count;
    Member only;
} Datatype;

/* Compounds and arrays are flattened into members, whose parts die with arena. */
Status datatype_parse(File *file, Bytes message, Arena *arena, Datatype *out);

/* Converts `count` atoms that lie side by side. `stored` may be `out` if the atom is STORED_PLAIN.
 * Long text goes into arena. */
Status atoms_convert(File *file, const Atom *atom, const void *stored, size_t count, Arena *arena,
                     void *out);

enum { MAX_STORED_RANK = 32 };

typedef struct {
    size_t rank;
    uint64_t cells; /* saturates */
    uint64_t shape[MAX_STORED_RANK], max_shape[MAX_STORED_RANK];
} Dataspace;

#define UNLIMITED UINT64_MAX

Status dataspace_parse(File *file, Bytes message, Dataspace *out);

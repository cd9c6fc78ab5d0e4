/* buffer.h: one array of a BBF file, which is Arrow's buffers. */
#pragma once

#include "format/bbf/layout.h"
#include "format/bundle/rkyv.h"

/* Borrows the archive's bytes. All but the offsets of strings have been checked. */
typedef struct {
    uint8_t code;
    uint64_t length;
    Items values, offsets;
    const uint8_t *validity; /* NULL if all are valid */
    Items run_ends;          /* if it has any, the rest describes one value for each run */
} BbfBuffer;

/* Damage fails the archive. */
BbfBuffer bbf_buffer_parse(Archive *archive, const uint8_t *at);
/* Copies cells into `out`, which has the buffer's own type, and room for validity. */
Status bbf_buffer_copy(const BbfBuffer *buffer, uint64_t from, uint64_t count, Arena *arena,
                       const Values *out, uint64_t to, Error *err);
/* Casts one cell that is no text to a type that is none. False if it does not fit. */
bool bbf_convert(BbfType from, Scalar cell, Type to, Scalar *out);
/* Casts cells of the type `code` to out->type. Those that do not fit become missing. */
Status bbf_cast(uint8_t code, Values cells, Arena *arena, Values *out, Error *err);

/* Writes cells that are no blobs as the buffer at `place`. */
Status bbf_buffer_put(Archiver *archiver, size_t place, const Values *values, Error *err);

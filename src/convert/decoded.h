/* decoded.h: a dataset as queries see it, which is how Atlas and BBF store one. */
#pragma once

#include "array/field.h"

typedef struct {
    Dataset dataset; /* has read_decoded, and suits batch_add */
    double cells;
    /* Optional: reading all cells once adds `weight` to *done. */
    atomic_uint_fast64_t *done;
    uint64_t weight;
} Decoded;

/* *out borrows the source and dies with arena. A variable that cannot be read is an error. */
Status decoded_open(Dataset *source, SchemaSet *schemas, Reader *reader, Arena *arena, Decoded *out,
                    Error *err);

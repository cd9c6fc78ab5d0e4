/* describe.h: reading one dataset for the index. */
#pragma once

#include "format/format.h"

typedef struct {
    Summary summary;
    int64_t rows; /* on its own grid; negative if it has none */
} Description;

/* Opens the dataset that the reader is attached to. Ranges cover its coordinates and, as far as
 * they are cheap, its other fields. *out dies with arena. */
Status describe(const Format *format, Reader *reader, const OpenOptions *options, bool with_ranges,
                SchemaSet *schemas, Arena *arena, Description *out, Error *err);

/* 'N' for a latitude and 'E' for a longitude, by units such as degrees_north; else 0. */
char field_direction(const Field *field);

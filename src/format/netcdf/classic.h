/* classic.h: NetCDF's classic formats, CDF-1, CDF-2 and CDF-5. */
#pragma once

#include "format/format.h"

#define TOO_MANY_DIMENSIONS "it has more than 16 dimensions"

/* Whether a file's first 4 bytes are a classic signature. */
bool classic_probe(const uint8_t *magic);
/* As Format.open. Fails unless the file holds all the data that its header promises. */
Status classic_open(Reader *reader, const OpenOptions *options, Dataset *dataset, Error *err);

/* NetCDF's numbers for its atomic types, the same in files and in netCDF-C. TYPE_COUNT if unknown.
 */
Type type_of_netcdf(uint64_t number);
/* A character attribute as one string, without the NULs that writers in C leave at its end. */
Status values_of_characters(const char *bytes, uint64_t size, Arena *arena, Values *out,
                            Error *err);

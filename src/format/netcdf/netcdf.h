/* netcdf.h: the second reader of NetCDF and HDF5, through netCDF-C. */
#pragma once

#include "format/format.h"

#define HDF4_MAGIC "\x0e\x03\x13\x01"

enum { MAGIC_SIZE = 4 };

/* Like Format.open. The library is not thread-safe, so its reads take turns. */
Status netcdf_library_open(Reader *reader, const OpenOptions *options, Dataset *dataset,
                           Error *err);

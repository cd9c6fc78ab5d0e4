/* hdf5.h: HDF5 and NetCDF-4, read without libhdf5 and without a lock. */
#pragma once

#include "format/format.h"

/* Whether the source holds HDF5's signature, at its start or after a user block. */
Status hdf5_probe(Source *source, bool *is_hdf5, Error *err);
/* As Format.open, always with the built-in reader. */
Status hdf5_open(Reader *reader, const OpenOptions *options, Dataset *dataset, Error *err);
/* An error if anything in the file leads to another file. */
Status hdf5_check_contained(Reader *reader, Error *err);

#include "format/hdf5/hdf5.h"

Status hdf5_probe(Source *source, bool *is_hdf5, Error *err) {
    const uint8_t *bytes;
    *is_hdf5 = false;
    if (source_size(source) < 8) return ST_OK;
    TRY(source_view(source, (Extent){0, 8}, &bytes, err));
    *is_hdf5 = !memcmp(bytes, "\x89HDF\r\n\x1a\n", 8);
    return ST_OK;
}

Status hdf5_open(Reader *reader, const OpenOptions *options, Dataset *dataset, Error *err) {
    (void)reader, (void)options, (void)dataset;
    return error_set(err, ST_UNSUPPORTED, "HDF5 is not read yet");
}

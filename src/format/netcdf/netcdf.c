#include "format/netcdf/netcdf.h"

#include <ctype.h>

#include "format/hdf5/hdf5.h"
#include "format/netcdf/classic.h"

enum { SNIFFED = 512 };

static const char *describe_text(const char *bytes, size_t size) {
    size_t start = 0;
    for (size_t i = 0; i < size; i++)
        if (iscntrl((unsigned char)bytes[i]) && !isspace((unsigned char)bytes[i])) return NULL;
    while (start < size - 1 && isspace((unsigned char)bytes[start])) start++;
    return bytes[start] == '<' ? "HTML or XML, perhaps the error page of a download" : "text";
}

/* What a file that is not NetCDF looks like; NULL if nothing that we know. */
static const char *describe(const char *bytes, size_t size) {
    static const struct {
        const char *magic, *what;
    } signatures[] = {
        {"\x1f\x8b", "gzip: unpack it first"},
        {"BZh", "bzip2: unpack it first"},
        {"\x28\xb5\x2f\xfd", "zstd: unpack it first"},
        {"\xfd\x37zXZ", "xz: unpack it first"},
        {"PK\x03\x04", "a ZIP archive: unpack it first"},
        {HDF4_MAGIC, "HDF4"},
        {"\xcd\xf3", "NASA's CDF"},
        {"GRIB", "GRIB"},
        {"BUFR", "BUFR"},
        {"PAR1", "Parquet"},
        {"ARROW1", "Arrow"},
        {"II*", "TIFF"},
        {"CDF", "a truncated or unknown version of classic NetCDF"},
        {"\x89HDF", "truncated or damaged HDF5"},
        {"netcdf ", "CDL text: compile it with ncgen"},
        {"version https://git-lfs", "a Git LFS pointer: fetch the file itself"},
    };
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        size_t length = strlen(signatures[i].magic);
        if (length <= size && !memcmp(bytes, signatures[i].magic, length))
            return signatures[i].what;
    }
    return describe_text(bytes, size);
}

static Status refuse(const uint8_t *start, size_t size, Error *err) {
    if (!size) return error_set(err, ST_CORRUPT, "not a NetCDF file: it is empty");
    const char *what = describe((const char *)start, size);
    if (what) return error_set(err, ST_CORRUPT, "not a NetCDF file: it looks like %s", what);
    return error_set(err, ST_CORRUPT, "not a NetCDF file: it has no NetCDF or HDF5 signature");
}

static Status netcdf_open(Reader *reader, const OpenOptions *options, Dataset *dataset,
                          Error *err) {
    if (!reader->source) return error_set(err, ST_INVALID, "not a NetCDF file: it is a folder");
    const uint8_t *start;
    size_t size = MIN(source_size(reader->source), (uint64_t)SNIFFED);
    TRY(source_view(reader->source, (Extent){0, size}, &start, err));
    if (size >= MAGIC_SIZE && classic_probe(start)) {
        /* The library needs this check too: it reads zeros where a file is cut short. */
        TRY(classic_open(reader, options, dataset, err));
        return options->use_library ? netcdf_library_open(reader, options, dataset, err) : ST_OK;
    }
    bool is_hdf5;
    TRY(hdf5_probe(reader->source, &is_hdf5, err));
    if (!is_hdf5) return refuse(start, size, err);
    return (options->use_library ? netcdf_library_open : hdf5_open)(reader, options, dataset, err);
}

const Format format_netcdf = {
    .name = "netcdf",
    .selector = {.extensions =
                     (const char *const[]){".nc", ".nc3", ".nc4", ".nc5", ".cdf", ".netcdf", NULL}},
    .open = netcdf_open,
};

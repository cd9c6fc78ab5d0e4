/* format.h: the one table of array formats. A format turns bytes into a Dataset and knows no SQL.
 */
#pragma once

#include "array/summary.h"

typedef struct {
    const Settings *settings;
    /* Variables that it lacks are still listed, but need only their structural attributes. */
    const Wanted *wanted;
    bool use_library; /* read through netCDF-C, where the format can */
    /* Unwanted variables may instead be left out, with dimensions that only they use. */
    bool may_omit;
} OpenOptions;

/* A file or folder that holds many datasets, with statistics of its own. Thread-safe. */
typedef struct Container Container;
struct Container {
    size_t count;
    const char *const *names;
    const Summary *summaries;
    /* Like Format.open. Its datasets are read with the container's entry and a NULL source. */
    Status (*open)(Container *container, size_t member, Reader *reader, const OpenOptions *options,
                   Dataset *dataset, Error *err);
    /* Call once the last of its datasets has been released. */
    void (*release)(Container *container);
};

/* A format has either `open` or `open_container`. The caller's messages name the file. */
typedef struct {
    const char *name; /* as in the table */
    Selector selector;
    /* Fills an empty dataset from reader->source, or from the folder reader->entry. Keeps nothing
     * that belongs to the reader. The caller releases the dataset, also on failure. */
    Status (*open)(Reader *reader, const OpenOptions *options, Dataset *dataset, Error *err);
    Status (*open_container)(Access *access, const Entry *entry, const OpenOptions *options,
                             Container **out, Error *err);
} Format;

/* X(name, reader): format_<name> is defined in its folder, and read_<reader> is its table function.
 */
#define FORMATS(X)    \
    X(netcdf, netcdf) \
    X(hdf5, hdf5) X(zarr, zarr) X(tiff, tiff) X(odv, odv_ascii) X(atlas, atlas) X(bbf, bbf)

/* Ends with NULL. */
extern const Format *const formats[];

/* Both give NULL if there is none. */
const Format *format_named(const char *name);
const Format *format_of_path(const char *path);

/* Whether the settings send this format through netCDF-C. */
bool format_uses_library(const Format *format, const Settings *settings);

/* Points the reader at an entry, opening its source unless it is a folder. */
Status reader_attach(Reader *reader, Access *access, const Entry *entry, Error *err);
void reader_detach(Reader *reader);
/* Opens the dataset that the reader is attached to. On success the caller releases *out. */
Status format_open(const Format *format, Reader *reader, const OpenOptions *options, Dataset **out,
                   Error *err);

#include "format/format.h"

#include <strings.h>

#define AS_DECLARATION(name, reader) extern const Format format_##name;
FORMATS(AS_DECLARATION)

#define AS_ROW(name, reader) &format_##name,
const Format *const formats[] = {FORMATS(AS_ROW) NULL};

const Format *format_named(const char *name) {
    const Format *const *format = formats;
    while (*format && strcmp((*format)->name, name) != 0) format++;
    return *format;
}

static bool ends_with_any(const char *path, size_t length, const char *const *endings) {
    for (; endings && *endings; endings++) {
        size_t size = strlen(*endings);
        if (size <= length && !strncasecmp(path + length - size, *endings, size)) return true;
    }
    return false;
}

const Format *format_of_path(const char *path) {
    size_t length = strlen(path);
    while (length && path[length - 1] == '/') length--;
    const Format *const *format = formats;
    while (*format && !ends_with_any(path, length, (*format)->selector.extensions) &&
           !ends_with_any(path, length, (*format)->selector.markers))
        format++;
    return *format;
}

bool format_uses_library(const Format *format, const Settings *settings) {
    if (format == &format_netcdf) return !settings->netcdf_use_rust_reader;
    return format == &format_hdf5 && !settings->hdf5_use_rust_reader;
}

Status reader_attach(Reader *reader, Access *access, const Entry *entry, Error *err) {
    reader->access = access;
    reader->entry = entry;
    reader->source = NULL;
    return entry->is_folder ? ST_OK : source_open(access, entry, &reader->source, err);
}

void reader_detach(Reader *reader) {
    source_close(reader->source);
    reader->source = NULL;
}

Status format_open(const Format *format, Reader *reader, const OpenOptions *options, Dataset **out,
                   Error *err) {
    Dataset *dataset = dataset_create();
    if (!dataset) return error_nomem(err);
    Status st = format->open(reader, options, dataset, err);
    if (st) dataset_release(dataset);
    *out = st ? NULL : dataset;
    return st;
}

#include "format/tiff/directory.h"

#include <stdlib.h>
#include <string.h>

LIBRARY_IMPLEMENT(libtiff, LIBTIFF_SYMBOLS)

enum { LARGEST_ALLOCATION = 1 << 30 };

static tmsize_t read_bytes(thandle_t context, void *out, tmsize_t size) {
    Directory *directory = context;
    const uint8_t *bytes = NULL;
    Extent extent = {directory->position, (uint64_t)size};
    if (!directory->status)
        directory->status = source_view(directory->source, extent, &bytes, &directory->error);
    if (directory->status || !bytes) return -1;
    memcpy(out, bytes, extent.size);
    directory->position += extent.size;
    return size;
}

static toff_t file_size(thandle_t context) {
    return source_size(((Directory *)context)->source);
}

static toff_t seek(thandle_t context, toff_t offset, int whence) {
    Directory *directory = context;
    if (whence != SEEK_SET) offset += whence == SEEK_CUR ? directory->position : file_size(context);
    return directory->position = offset;
}

static int keep_open(thandle_t context) {
    (void)context;
    return 0;
}

static int note_error(TIFF *tiff, void *context, const char *module, const char *format,
                      va_list arguments) {
    (void)tiff, (void)module;
    Directory *directory = context;
    char text[256];
    vsnprintf(text, sizeof text, format, arguments);
    /* libtiff also reports tags that it can do without, so only the caller knows what is fatal. */
    if (!directory->status) error_format(&directory->error, "%s", text);
    return 1;
}

/* libjpeg only warns of damage, as libtiff does of a table that lacks tiles, and both go on to make
 * up pixels. Other warnings are about tags that do not matter here. */
static int note_warning(TIFF *tiff, void *context, const char *module, const char *format,
                        va_list arguments) {
    Directory *directory = context;
    if (directory->status || !module) return 1;
    if (!strcmp(module, "JPEGLib")) {
        note_error(tiff, context, module, format, arguments);
        directory->status = error_wrap(&directory->error, ST_CORRUPT, "damaged data");
    } else if (!strcmp(module, "TIFFFetchStripThing")) {
        directory->status =
            error_set(&directory->error, ST_CORRUPT, "damaged TIFF: it lists too few tiles");
    }
    return 1;
}

Status directory_failure(const Directory *directory, Error *err) {
    if (directory->status) return error_set(err, directory->status, "%s", directory->error.text);
    return error_set(err, ST_CORRUPT, "damaged TIFF: %s", directory->error.text);
}

static Status check_signature(Source *source, Error *err) {
    static const char signatures[][4] = {"II*", "II+", {'M', 'M', 0, '*'}, {'M', 'M', 0, '+'}};
    const uint8_t *start = NULL;
    if (source_size(source) >= sizeof *signatures)
        TRY(source_view(source, (Extent){0, sizeof *signatures}, &start, err));
    for (size_t i = 0; start && i < COUNT_OF(signatures); i++)
        if (!memcmp(start, signatures[i], sizeof *signatures)) return ST_OK;
    return error_set(err, ST_CORRUPT, "not a TIFF file");
}

Status directory_open(Source *source, Directory **out, Error *err) {
    TRY(check_signature(source, err));
    TRY(libtiff_load(err));
    TIFFOpenOptions *options = libtiff.TIFFOpenOptionsAlloc();
    Directory *directory = options ? calloc(1, sizeof *directory) : NULL;
    if (directory) {
        directory->source = source;
        libtiff.TIFFOpenOptionsSetMaxSingleMemAlloc(options, LARGEST_ALLOCATION);
        libtiff.TIFFOpenOptionsSetErrorHandlerExtR(options, note_error, directory);
        libtiff.TIFFOpenOptionsSetWarningHandlerExtR(options, note_warning, directory);
        /* Read-only, unmapped, and with the table of tiles left until it is asked for. */
        directory->tiff =
            libtiff.TIFFClientOpenExt("", "rmD", directory, read_bytes, read_bytes, seek, keep_open,
                                      file_size, NULL, NULL, options);
    }
    libtiff.TIFFOpenOptionsFree(options);
    if (!directory) return error_nomem(err);
    Status st = directory->tiff && !directory->status ? ST_OK : directory_failure(directory, err);
    if (st) directory_close(directory);
    *out = st ? NULL : directory;
    return st;
}

void directory_close(Directory *directory) {
    if (directory && directory->tiff) libtiff.TIFFClose(directory->tiff);
    free(directory);
}

uint16_t directory_short(const Directory *directory, uint32_t tag) {
    uint16_t value = 0;
    libtiff.TIFFGetFieldDefaulted(directory->tiff, tag, &value);
    return value;
}

uint32_t directory_long(const Directory *directory, uint32_t tag) {
    uint32_t value = 0;
    libtiff.TIFFGetFieldDefaulted(directory->tiff, tag, &value);
    return value;
}

/* How a count is passed depends on whether this version of libtiff knows the tag. */
const void *directory_array(const Directory *directory, uint32_t tag, TIFFDataType type,
                            size_t *count) {
    TIFF *tiff = directory->tiff;
    const TIFFField *field = libtiff.TIFFFindField(tiff, tag, TIFF_ANY);
    const void *items = NULL;
    uint16_t short_count = 0;
    uint32_t long_count = 0;
    *count = 0;
    if (!field || libtiff.TIFFFieldDataType(field) != type) return NULL;
    if (!libtiff.TIFFFieldPassCount(field)) {
        if (type == TIFF_ASCII && libtiff.TIFFGetField(tiff, tag, &items) && items)
            long_count = (uint32_t)strlen(items);
    } else if (libtiff.TIFFFieldReadCount(field) == TIFF_VARIABLE2) {
        libtiff.TIFFGetField(tiff, tag, &long_count, &items);
    } else {
        libtiff.TIFFGetField(tiff, tag, &short_count, &items);
    }
    if (items) *count = long_count + short_count;
    return items;
}

/* directory.h: one image's tags and codec, as libtiff holds them. One thread may use it at a time.
 */
#pragma once

#include <tiffio.h>

#include "base/library.h"
#include "codec/codec.h"
#include "store/source.h"

// clang-format off
#define LIBTIFF_SYMBOLS(X) \
    X(TIFFOpenOptionsAlloc) X(TIFFOpenOptionsFree) X(TIFFOpenOptionsSetMaxSingleMemAlloc) \
    X(TIFFOpenOptionsSetErrorHandlerExtR) X(TIFFOpenOptionsSetWarningHandlerExtR) \
    X(TIFFClientOpenExt) X(TIFFClose) X(TIFFReadDirectory) X(TIFFGetField) \
    X(TIFFGetFieldDefaulted) X(TIFFSetField) X(TIFFFindField) X(TIFFFieldDataType) \
    X(TIFFFieldPassCount) X(TIFFFieldReadCount) X(TIFFIsTiled) X(TIFFIsBigEndian) \
    X(TIFFIsCODECConfigured) X(TIFFNumberOfTiles) X(TIFFNumberOfStrips) \
    X(TIFFGetStrileOffsetWithErr) X(TIFFGetStrileByteCountWithErr) X(TIFFReadFromUserBuffer)
// clang-format on
LIBRARY_DECLARE(libtiff, LIBTIFF_SYMBOLS)

typedef struct Directory {
    TIFF *tiff;
    Source *source; /* borrowed from whoever uses it now */
    uint64_t position;
    Status status; /* the first failure that libtiff or the source reported */
    Error error;
    struct Directory *next; /* for its owner's list */
} Directory;

/* Opens the first image. On success the caller closes *out. */
Status directory_open(Source *source, Directory **out, Error *err);
/* Accepts NULL. */
void directory_close(Directory *directory);
/* Why the last call to libtiff failed. */
Status directory_failure(const Directory *directory, Error *err);
/* A 16-bit tag, with TIFF's default or else 0. */
uint16_t directory_short(const Directory *directory, uint32_t tag);
/* A 32-bit tag, likewise. */
uint32_t directory_long(const Directory *directory, uint32_t tag);
/* The items of a tag, until the directory closes; NULL and 0 if it is absent or of another type. */
const void *directory_array(const Directory *directory, uint32_t tag, TIFFDataType type,
                            size_t *count);

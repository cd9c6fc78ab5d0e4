/* convert.h: rewriting files of any array format as one Atlas store or BBF file. */
#pragma once

#include "format/bundle/writer.h"

typedef struct {
    atomic_uint_fast64_t done, total; /* in no particular unit */
    atomic_uint_fast64_t datasets;
} ConvertProgress;

typedef struct {
    const Packer *packer;
    const char *path; /* of the result, in the store */
    bool replace;
    const Settings *settings;
    Access *access;
    const char *temporary;
    ConvertProgress *progress;
} Conversion;

/* "atlas" or "bbf", in any case; NULL for any other. */
const Packer *packer_named(const char *name);
/* From 0 to 1, or negative while unknown. */
double convert_fraction(const ConvertProgress *progress);

/* Converts the datasets that a path, folder or glob names. With no `from`, each is taken for the
 * format that its name tells. The result appears whole or not at all. */
Status convert_files(const Conversion *conversion, const Format *from, const char *pattern,
                     Error *err);

/* For callers with datasets of their own: `fill` adds them to the writer in batches. */
typedef Status WriterFiller(void *context, BundleWriter *writer, Error *err);
Status convert_with(const Conversion *conversion, WriterFiller *fill, void *context, Error *err);

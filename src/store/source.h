/* source.h: one version of one file, read by byte range. Nothing is mapped, so a file that shrinks
 * fails a read and not the process. Threads may share a source. */
#pragma once

#include "store/store.h"

typedef struct Source Source;

typedef struct {
    uint64_t offset, size;
} Extent;

/* Fails, now or on a read, if the file is no longer the version that `entry` describes. Opening a
 * remote entry sends no request. Borrows access and entry until source_close. */
Status source_open(Access *access, const Entry *entry, Source **out, Error *err);
/* Accepts NULL. */
void source_close(Source *source);
uint64_t source_size(const Source *source);
bool source_is_remote(const Source *source);
/* Fails if the file has been rewritten since it was opened: call it before trusting what was read.
 */
Status source_check_unchanged(Source *source, Error *err);

/* For data: exactly these bytes. An extent that ends past the file is ST_CORRUPT, "truncated". */
Status source_read(Source *source, Extent extent, void *out, Error *err);
/* For metadata: like source_read, but reads ahead and keeps what it read, so that many small reads
 * cost few system calls or requests. *out lasts until source_close. */
Status source_view(Source *source, Extent extent, const uint8_t **out, Error *err);
/* The same for structures that lie far apart: a local file is read ahead only to `window` bytes. */
Status source_view_near(Source *source, Extent extent, uint64_t window, const uint8_t **out,
                        Error *err);
/* Says that this thread is about to read these extents once each, instead of those it named last. A
 * remote source merges neighbours and fetches them together; a local one does nothing. */
Status source_prefetch(Source *source, const Extent *extents, size_t count, Error *err);

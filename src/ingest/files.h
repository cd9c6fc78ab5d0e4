/* files.h: the files that ingestion keeps: its own state, the archive and the error folder. */
#pragma once

#include <errno.h>
#include <limits.h>

#include "base/cursor.h"
#include "base/file.h"
#include "format/text/records.h"
#include "query/output/output.h"

#define error_from_errno(err) error_set(err, ST_IO, "%s", strerror(errno))
#define error_at(err, path) error_set(err, ST_IO, "%s: %s", path, strerror(errno))

static inline Span span_of(const char *text) {
    return (Span){text, strlen(text)};
}

/* A NUL follows it, until the buffer changes. */
static inline Span buffer_span(Buffer *buffer) {
    const char *text = buffer_text(buffer);
    return (Span){text, buffer->failed ? 0 : buffer->size};
}

/* Takes the magic word and the version (4 bytes) that a stored format begins with. `what` names the
 * format in the message. */
Status stamp_check(Cursor *c, const char *magic, uint32_t version, const char *what, Error *err);
/* The file appears whole and on disk, or not at all. Only its owner may read it. */
Status file_store(const char *folder, const char *name, Span contents, Error *err);

/* Stores the text as archive/YY/MM/DD/name, by a time in microseconds, perhaps gzipped. */
Status archive_store(const char *archive, int64_t time, const char *name, Span text,
                     bool compresses, Error *err);
/* Stores why the file of that name is in the error folder, beside it. */
Status reason_store(const char *folder, const char *name, const char *reason, Error *err);
/* Replaces gzipped contents by what they hold, up to `limit` bytes. */
Status buffer_gunzip(Buffer *contents, size_t limit, Error *err);

/* stream.h: a text file from start to end, plain, gzip or zstd, in flat memory. */
#pragma once

#include "store/source.h"

typedef struct TextStream TextStream;

/* `encoding` is a name that iconv knows, or NULL for UTF-8. Borrows the source. */
Status text_stream_open(Source *source, const char *encoding, TextStream **out, Error *err);
/* Accepts NULL. */
void text_stream_close(TextStream *stream);
/* Whether offsets in the text are those in the file. */
bool text_stream_is_plain(const TextStream *stream);
/* Appends until `out` holds at least `size` bytes, or the text ends. */
Status text_stream_fill(TextStream *stream, size_t size, Buffer *out, Error *err);
bool text_stream_has_ended(const TextStream *stream);

/* Puts "line N: " before a message, for the line at this offset in the text. Reads the file again,
 * so that readers need not count lines as they go. */
void text_blame_line(Source *source, const char *encoding, uint64_t offset, Error *err);

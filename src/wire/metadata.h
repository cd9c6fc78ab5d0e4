/* metadata.h: the key-value pairs of an ArrowSchema, in the C data interface's encoding. */
#pragma once

#include "codec/codec.h"

/* Adds a pair to an empty buffer or to one that only this function has filled. Its data is then a
 * value for ArrowSchema.metadata. */
void arrow_metadata_add(Buffer *metadata, Bytes key, Bytes value);

/* Accepts NULL. */
size_t arrow_metadata_count(const char *metadata);
void arrow_metadata_get(const char *metadata, size_t index, Bytes *key, Bytes *value);

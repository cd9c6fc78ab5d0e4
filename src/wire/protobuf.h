/* protobuf.h: flat Protocol Buffers messages, field by field. Nothing is copied in reading, which
 * matters where a field is a batch of rows. */
#pragma once

#include "base/arena.h"
#include "base/cursor.h"
#include "codec/codec.h"

void proto_add_number(Buffer *out, uint32_t field, uint64_t value);
/* The start of a field whose `size` bytes the caller adds. */
void proto_add_head(Buffer *out, uint32_t field, size_t size);
void proto_add_bytes(Buffer *out, uint32_t field, const void *bytes, size_t size);
void proto_add_text(Buffer *out, uint32_t field, const char *text);
/* Frees `inner`. */
void proto_add_message(Buffer *out, uint32_t field, Buffer *inner);

typedef struct {
    uint64_t field, number;
    Bytes bytes; /* its data is NULL unless the field has a length */
} ProtoField;

/* False at the end, or where the message is damaged, which fails the cursor. */
bool proto_next(Cursor *message, ProtoField *out);
/* ST_CORRUPT unless each of its fields is whole. */
Status proto_check(Bytes message, Error *err);
/* The last such field before any damage; zeroes if there is none. */
ProtoField proto_find(Bytes message, uint32_t field);
/* "" if it is absent. ST_INVALID if it holds a NUL. */
Status proto_text(Bytes message, uint32_t field, Arena *arena, const char **out, Error *err);

static inline Bytes proto_bytes(Bytes message, uint32_t field) {
    return proto_find(message, field).bytes;
}

static inline bool bytes_spell(Bytes bytes, const char *text) {
    return bytes.size == strlen(text) && (!bytes.size || !memcmp(bytes.data, text, bytes.size));
}

/* thrift_writer.h: writing Thrift's compact protocol, in which Parquet describes itself. */
#pragma once

#include <string.h>

#include "base/buffer.h"
#include "format/parquet/thrift.h"

/* One struct that is being written. Its fields come in rising order, at most 15 apart. */
typedef struct {
    Buffer *out;
    int last_id;
} Thrift;

static inline void thrift_field(Thrift *thrift, int id, int type) {
    buffer_le(thrift->out, (uint64_t)((id - thrift->last_id) << 4 | type), 1);
    thrift->last_id = id;
}

static inline void thrift_bool(Thrift *thrift, int id, bool value) {
    thrift_field(thrift, id, value ? THRIFT_TRUE : THRIFT_FALSE);
}

/* Parquet has no negative numbers to write, so their zigzag form is a doubling. */
static inline void thrift_i32(Thrift *thrift, int id, uint64_t value) {
    thrift_field(thrift, id, THRIFT_I32);
    buffer_varint(thrift->out, 2 * value);
}

static inline void thrift_i64(Thrift *thrift, int id, uint64_t value) {
    thrift_field(thrift, id, THRIFT_I64);
    buffer_varint(thrift->out, 2 * value);
}

static inline void thrift_bytes_item(Buffer *out, const void *bytes, size_t size) {
    buffer_varint(out, size);
    buffer_append(out, bytes, size);
}

static inline void thrift_bytes(Thrift *thrift, int id, const void *bytes, size_t size) {
    thrift_field(thrift, id, THRIFT_BINARY);
    thrift_bytes_item(thrift->out, bytes, size);
}

static inline void thrift_text(Thrift *thrift, int id, const char *text) {
    thrift_bytes(thrift, id, text, strlen(text));
}

/* The items follow, with no field headers. */
static inline void thrift_list(Thrift *thrift, int id, int type, size_t count) {
    thrift_field(thrift, id, THRIFT_LIST);
    buffer_le(thrift->out, MIN(count, 15) << 4 | (size_t)type, 1);
    if (count >= 15) buffer_varint(thrift->out, count);
}

static inline Thrift thrift_struct(Thrift *thrift, int id) {
    thrift_field(thrift, id, THRIFT_STRUCT);
    return (Thrift){thrift->out, 0};
}

static inline void thrift_end(Thrift *thrift) {
    buffer_le(thrift->out, 0, 1);
}

/* A union whose member `choice` is an empty struct. */
static inline void thrift_choice(Thrift *thrift, int choice) {
    Thrift member = thrift_struct(thrift, choice);
    thrift_end(&member);
    thrift_end(thrift);
}

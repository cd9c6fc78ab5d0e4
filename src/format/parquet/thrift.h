/* thrift.h: reading Thrift's compact protocol from untrusted bytes. Failure is the cursor's. */
#pragma once

#include "base/cursor.h"

enum {
    THRIFT_TRUE = 1,
    THRIFT_FALSE,
    THRIFT_BYTE,
    THRIFT_I16,
    THRIFT_I32,
    THRIFT_I64,
    THRIFT_DOUBLE,
    THRIFT_BINARY,
    THRIFT_LIST,
    THRIFT_SET,
    THRIFT_MAP,
    THRIFT_STRUCT
};

/* Zero-initialise at the start of a struct. */
typedef struct {
    int64_t id;
    int type;
} ThriftField;

static inline int64_t thrift_integer(Cursor *c) {
    uint64_t zigzag = cursor_varint(c);
    return (int64_t)(zigzag >> 1 ^ -(zigzag & 1));
}

/* Moves to the next field's value; false at the end of the struct. */
static inline bool thrift_next(Cursor *c, ThriftField *field) {
    int header = (int)cursor_le(c, 1);
    if (!header) return false;
    field->type = header & 15;
    field->id = header >> 4 ? field->id + (header >> 4) : (int16_t)thrift_integer(c);
    return !c->failed;
}

/* Starts a list, and gives the length that it claims. */
uint64_t thrift_read_length(Cursor *c, int *item_type);
/* The same, but fails if that is more than the bytes that are left. */
size_t thrift_read_list(Cursor *c, int *item_type);
/* Moves past a field's value. */
void thrift_skip(Cursor *c, int type);

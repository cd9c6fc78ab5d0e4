/* thrift.h: reading Thrift's compact protocol from untrusted bytes. Failure is the cursor's. */
#pragma once

#include "base/cursor.h"

enum {
    THRIFT_I32 = 5,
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

int64_t thrift_integer(Cursor *c);
/* Moves to the next field's value; false at the end of the struct. */
bool thrift_next(Cursor *c, ThriftField *field);
/* Starts a list, and gives its length, which is at most the bytes that are left. */
size_t thrift_list(Cursor *c, int *item_type);
/* Moves past a field's value. */
void thrift_skip(Cursor *c, int type);

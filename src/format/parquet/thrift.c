#include "format/parquet/thrift.h"

enum { MAX_DEPTH = 32 };

uint64_t thrift_read_length(Cursor *c, int *item_type) {
    uint64_t header = cursor_le(c, 1);
    *item_type = (int)(header & 15);
    return header >> 4 == 15 ? cursor_varint(c) : header >> 4;
}

size_t thrift_read_list(Cursor *c, int *item_type) {
    uint64_t count = thrift_read_length(c, item_type);
    if (count > c->left) c->failed = true;
    return c->failed ? 0 : count;
}

static void skip_nested(Cursor *c, int type, int depth);

/* A boolean lies in its field's header, but takes a byte as an item. */
static inline void skip(Cursor *c, int type, bool is_item, int depth) {
    if (type >= THRIFT_I16 && type <= THRIFT_I64)
        cursor_varint(c);
    else if (type == THRIFT_BINARY)
        cursor_take(c, cursor_varint(c));
    else if (type == THRIFT_TRUE || type == THRIFT_FALSE)
        cursor_take(c, is_item);
    else if (type == THRIFT_BYTE || type == THRIFT_DOUBLE)
        cursor_take(c, type == THRIFT_BYTE ? 1 : 8);
    else
        skip_nested(c, type, depth + 1);
}

static void skip_nested(Cursor *c, int type, int depth) {
    bool is_list = type == THRIFT_LIST || type == THRIFT_SET;
    c->failed |= depth > MAX_DEPTH || (!is_list && type != THRIFT_STRUCT); /* Parquet has no maps */
    for (ThriftField field = {0}; !is_list && thrift_next(c, &field);)
        skip(c, field.type, false, depth);
    for (size_t left = is_list ? thrift_read_list(c, &type) : 0; left && !c->failed; left--)
        skip(c, type, true, depth);
}

void thrift_skip(Cursor *c, int type) {
    skip(c, type, false, 0);
}

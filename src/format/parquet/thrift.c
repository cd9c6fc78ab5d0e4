#include "format/parquet/thrift.h"

enum { THRIFT_TRUE = 1, THRIFT_FALSE, THRIFT_BYTE, THRIFT_I16, MAX_DEPTH = 32 };

int64_t thrift_integer(Cursor *c) {
    uint64_t zigzag = cursor_varint(c);
    return (int64_t)(zigzag >> 1 ^ -(zigzag & 1));
}

bool thrift_next(Cursor *c, ThriftField *field) {
    int header = (int)cursor_le(c, 1);
    if (!header) return false;
    field->type = header & 15;
    field->id = header >> 4 ? field->id + (header >> 4) : (int16_t)thrift_integer(c);
    return !c->failed;
}

size_t thrift_list(Cursor *c, int *item_type) {
    uint64_t header = cursor_le(c, 1), count = header >> 4 == 15 ? cursor_varint(c) : header >> 4;
    *item_type = (int)(header & 15);
    if (count > c->left) c->failed = true;
    return c->failed ? 0 : count;
}

/* A boolean lies in its field's header, but takes a byte as an item. */
static void skip(Cursor *c, int type, bool is_item, int depth) {
    if (depth > MAX_DEPTH) c->failed = true;
    if (c->failed) return;
    int item_type;
    switch (type) {
    case THRIFT_TRUE:
    case THRIFT_FALSE: cursor_take(c, is_item); break;
    case THRIFT_BYTE: cursor_take(c, 1); break;
    case THRIFT_I16:
    case THRIFT_I32:
    case THRIFT_I64: cursor_varint(c); break;
    case THRIFT_DOUBLE: cursor_take(c, 8); break;
    case THRIFT_BINARY: cursor_take(c, cursor_varint(c)); break;
    case THRIFT_LIST:
    case THRIFT_SET:
        for (size_t left = thrift_list(c, &item_type); left && !c->failed; left--)
            skip(c, item_type, true, depth + 1);
        break;
    case THRIFT_STRUCT:
        for (ThriftField field = {0}; thrift_next(c, &field);)
            skip(c, field.type, false, depth + 1);
        break;
    default: c->failed = true; /* Parquet uses no maps */
    }
}

void thrift_skip(Cursor *c, int type) {
    skip(c, type, false, 0);
}

#include "wire/protobuf.h"

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_LENGTH = 2, WIRE_FIXED32 = 5, WIRE_BITS = 3 };

void proto_add_number(Buffer *out, uint32_t field, uint64_t value) {
    buffer_varint(out, field << WIRE_BITS | WIRE_VARINT);
    buffer_varint(out, value);
}

void proto_add_head(Buffer *out, uint32_t field, size_t size) {
    buffer_varint(out, field << WIRE_BITS | WIRE_LENGTH);
    buffer_varint(out, size);
}

void proto_add_bytes(Buffer *out, uint32_t field, const void *bytes, size_t size) {
    proto_add_head(out, field, size);
    buffer_append(out, bytes, size);
}

void proto_add_text(Buffer *out, uint32_t field, const char *text) {
    proto_add_bytes(out, field, text, strlen(text));
}

void proto_add_message(Buffer *out, uint32_t field, Buffer *inner) {
    proto_add_bytes(out, field, inner->data, inner->size);
    out->failed |= inner->failed;
    buffer_free(inner);
}

bool proto_next(Cursor *message, ProtoField *out) {
    if (!message->left || message->failed) return false;
    uint64_t key = cursor_varint(message);
    *out = (ProtoField){.field = key >> WIRE_BITS};
    switch (key & ((1 << WIRE_BITS) - 1)) {
    case WIRE_VARINT: out->number = cursor_varint(message); break;
    case WIRE_FIXED64: out->number = cursor_le(message, 8); break;
    case WIRE_FIXED32: out->number = cursor_le(message, 4); break;
    case WIRE_LENGTH:
        out->bytes.size = cursor_varint(message);
        out->bytes.data = cursor_take(message, out->bytes.size);
        break;
    default: message->failed = true;
    }
    message->failed |= !out->field;
    return !message->failed;
}

Status proto_check(Bytes message, Error *err) {
    Cursor c = cursor_over(message.data, message.size);
    for (ProtoField field; proto_next(&c, &field);) continue;
    return c.failed ? error_set(err, ST_CORRUPT, "a malformed message") : ST_OK;
}

ProtoField proto_find(Bytes message, uint32_t field) {
    Cursor c = cursor_over(message.data, message.size);
    ProtoField found = {0};
    for (ProtoField next; proto_next(&c, &next);)
        if (next.field == field) found = next;
    return found;
}

Status proto_text(Bytes message, uint32_t field, Arena *arena, const char **out, Error *err) {
    Bytes text = proto_bytes(message, field);
    if (!(*out = arena_strndup(arena, text.size ? (const char *)text.data : "", text.size)))
        return error_nomem(err);
    return strlen(*out) == text.size ? ST_OK : error_set(err, ST_INVALID, "text holds a NUL");
}

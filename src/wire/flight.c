#include "wire/flight.h"

#include "wire/flatbuffer.h"
#include "wire/ipc_format.h"

#define TYPE_PREFIX "type.googleapis.com/arrow.flight.protocol.sql."

enum { ANY_TYPE = 1, ANY_VALUE };

Status flight_unpack(Bytes any, FlightCommand *out, Error *err) {
    const size_t prefix = strlen(TYPE_PREFIX);
    Bytes type = proto_bytes(any, ANY_TYPE);
    if (type.size < prefix || memcmp(type.data, TYPE_PREFIX, prefix) != 0)
        return error_set(err, ST_INVALID, "expected a command of Flight SQL");
    *out = (FlightCommand){{type.data + prefix, type.size - prefix}, proto_bytes(any, ANY_VALUE)};
    TRY(proto_check(any, err));
    return proto_check(out->body, err);
}

void flight_pack(Buffer *out, uint32_t field, const char *name, Buffer *body) {
    Buffer any = {0};
    proto_add_head(&any, ANY_TYPE, strlen(TYPE_PREFIX) + strlen(name));
    buffer_printf(&any, TYPE_PREFIX "%s", name);
    proto_add_message(&any, ANY_VALUE, body);
    proto_add_message(out, field, &any);
}

bool flight_split_ipc(Cursor *stream, Bytes *header, Bytes *body) {
    header->size = cursor_le(stream, IPC_PREFIX_SIZE) >> 32;
    header->data = cursor_take(stream, header->size);
    if (stream->failed || !header->size) return false;
    Flat metadata = {.bytes = *header};
    body->size = (size_t)flat_integer(flat_root(&metadata), MESSAGE_BODY_SIZE, 8, 0);
    body->data = cursor_take(stream, body->size);
    return !stream->failed;
}

Status flight_feed(IpcFeed *feed, Bytes data, bool *has_rows, Error *err) {
    Bytes header = proto_bytes(data, DATA_HEADER);
    *has_rows = false;
    TRY(proto_check(data, err));
    return header.size ? ipc_feed(feed, header, proto_bytes(data, DATA_BODY), has_rows, err)
                       : ST_OK;
}

/* msgpack.h: as much of MessagePack as Atlas uses. A value of the wrong kind fails the cursor. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/cursor.h"
#include "codec/codec.h"

uint64_t msgpack_number(Cursor *c);
Bytes msgpack_string(Cursor *c);
/* The number of items, which is at most that of the bytes left. */
size_t msgpack_array(Cursor *c);
/* Any value, for the caller to release; NULL on failure. */
json_t *msgpack_value(Cursor *c);

void msgpack_put_number(Buffer *out, uint64_t number);
void msgpack_put_string(Buffer *out, const char *text);
void msgpack_put_array(Buffer *out, size_t count);
void msgpack_put_map(Buffer *out, size_t count);

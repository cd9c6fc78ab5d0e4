/* cursor.h: checked reads from untrusted bytes. Failure is sticky: read a record, then check once.
 * From the first failure on, every read yields 0 or NULL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "Pharos needs a little-endian host");

typedef struct {
    const uint8_t *at;
    size_t left;
    bool failed;
} Cursor;

static inline Cursor cursor_over(const void *bytes, size_t size) {
    return (Cursor){.at = bytes, .left = size};
}

/* Consumes `size` bytes and returns them. */
static inline const uint8_t *cursor_take(Cursor *c, uint64_t size) {
    if (size > c->left) c->failed = true;
    if (c->failed) return NULL;
    const uint8_t *bytes = c->at;
    c->at += size;
    c->left -= size;
    return bytes;
}

/* Consumes `size` bytes and returns a cursor over them alone. */
static inline Cursor cursor_split(Cursor *c, uint64_t size) {
    const uint8_t *bytes = cursor_take(c, size);
    return (Cursor){.at = bytes, .left = c->failed ? 0 : size, .failed = c->failed};
}

static inline uint64_t cursor_le(Cursor *c, size_t width) {
    uint64_t value = 0;
    if (width > sizeof value) c->failed = true;
    const uint8_t *bytes = cursor_take(c, width);
    if (bytes) memcpy(&value, bytes, width);
    return value;
}

static inline uint64_t cursor_be(Cursor *c, size_t width) {
    uint64_t value = cursor_le(c, width);
    return value ? __builtin_bswap64(value) >> (64 - 8 * width) : 0;
}

/* Seven bits a byte, lowest first, as in Thrift and protobuf. */
static inline uint64_t cursor_varint(Cursor *c) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint64_t byte = cursor_le(c, 1);
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80) return value;
    }
    c->failed = true;
    return 0;
}

/* Consumes text up to and including its NUL. */
static inline const char *cursor_string(Cursor *c) {
    size_t length = c->failed || !c->left ? 0 : strnlen((const char *)c->at, c->left);
    return (const char *)cursor_take(c, length + 1);
}

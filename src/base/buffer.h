/* buffer.h: growable bytes or text. Failure is sticky: append freely, then check once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* Zero-initialise to start. */
typedef struct {
    uint8_t *data;
    size_t size, capacity;
    bool failed;
} Buffer;

/* Adds `size` uninitialised bytes and returns them; NULL on failure. */
void *buffer_extend(Buffer *buffer, size_t size);
void buffer_append(Buffer *buffer, const void *bytes, size_t size);
void buffer_puts(Buffer *buffer, const char *text);
void buffer_printf(Buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
/* The low `width` bytes of value, little-endian. */
void buffer_le(Buffer *buffer, uint64_t value, size_t width);
/* Text between two `quote`s, each inner one doubled: '\'' gives an SQL string, '"' a name. */
void buffer_quote(Buffer *buffer, char quote, const char *text);

/* The contents with a NUL after them, until the next change; "" after a failure. */
const char *buffer_text(Buffer *buffer);
void buffer_free(Buffer *buffer);

static inline Status buffer_status(const Buffer *buffer, Error *err) {
    return buffer->failed ? error_nomem(err) : ST_OK;
}

/* What cursor_varint reads. */
static inline void buffer_varint(Buffer *buffer, uint64_t value) {
    for (; value >= 0x80; value >>= 7) buffer_le(buffer, value | 0x80, 1);
    buffer_le(buffer, value, 1);
}

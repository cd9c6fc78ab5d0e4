#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *buffer_extend(Buffer *buffer, size_t size) {
    if (size > SIZE_MAX / 4 - buffer->size) buffer->failed = true;
    if (buffer->failed) return NULL;
    size_t needed = buffer->size + size + 1; /* always room for a NUL */
    if (needed > buffer->capacity) {
        size_t capacity = MAX(MAX(needed, buffer->capacity * 2), 64);
        uint8_t *data = realloc(buffer->data, capacity);
        buffer->failed = !data;
        if (!data) return NULL;
        buffer->data = data;
        buffer->capacity = capacity;
    }
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

void buffer_append(Buffer *buffer, const void *bytes, size_t size) {
    void *at = buffer_extend(buffer, size);
    if (at && size) memcpy(at, bytes, size);
}

void buffer_puts(Buffer *buffer, const char *text) {
    buffer_append(buffer, text, strlen(text));
}

void buffer_printf(Buffer *buffer, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (length < 0) buffer->failed = true;
    char *at = buffer_extend(buffer, (size_t)MAX(length, 0));
    if (!at) return;
    va_start(args, format);
    vsnprintf(at, (size_t)length + 1, format, args);
    va_end(args);
}

void buffer_le(Buffer *buffer, uint64_t value, size_t width) {
    buffer_append(buffer, &value, width);
}

void buffer_quote(Buffer *buffer, char quote, const char *text) {
    buffer_append(buffer, &quote, 1);
    for (const char *inner; (inner = strchr(text, quote)); text = inner + 1) {
        buffer_append(buffer, text, (size_t)(inner - text) + 1);
        buffer_append(buffer, &quote, 1);
    }
    buffer_puts(buffer, text);
    buffer_append(buffer, &quote, 1);
}

const char *buffer_text(Buffer *buffer) {
    if (buffer->failed || !buffer->data) return "";
    buffer->data[buffer->size] = '\0';
    return (const char *)buffer->data;
}

void buffer_free(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}

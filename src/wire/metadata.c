/* The encoding is a count of pairs, then each key and value after its size, all sizes int32_t. */
#include "wire/metadata.h"

#include <string.h>

static Bytes next_text(const char **at) {
    uint32_t size;
    memcpy(&size, *at, sizeof size);
    Bytes text = {(const uint8_t *)*at + sizeof size, size};
    *at += sizeof size + size;
    return text;
}

void arrow_metadata_add(Buffer *metadata, Bytes key, Bytes value) {
    if (!metadata->size) buffer_le(metadata, 0, 4);
    buffer_le(metadata, key.size, 4);
    buffer_append(metadata, key.data, key.size);
    buffer_le(metadata, value.size, 4);
    buffer_append(metadata, value.data, value.size);
    if (metadata->failed) return;
    uint32_t count = (uint32_t)arrow_metadata_count((const char *)metadata->data) + 1;
    memcpy(metadata->data, &count, sizeof count);
}

size_t arrow_metadata_count(const char *metadata) {
    uint32_t count = 0;
    if (metadata) memcpy(&count, metadata, sizeof count);
    return count;
}

void arrow_metadata_get(const char *metadata, size_t index, Bytes *key, Bytes *value) {
    const char *at = metadata + sizeof(uint32_t);
    for (size_t i = 0; i <= index; i++) {
        *key = next_text(&at);
        *value = next_text(&at);
    }
}

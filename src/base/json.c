#include "base/json.h"

#include <stdlib.h>

json_t *json_shallow(const json_t *value) {
    json_t *copy = json_copy((json_t *)value);
    if (json_object_size(copy) == json_object_size(value) &&
        json_array_size(copy) == json_array_size(value))
        return copy;
    json_decref(copy);
    return NULL;
}

static int append_piece(const char *piece, size_t size, void *out) {
    buffer_append(out, piece, size);
    return 0;
}

void json_encode(Buffer *out, const json_t *value, size_t flags) {
    if (json_dump_callback(value, append_piece, out, flags | JSON_ENCODE_ANY)) out->failed = true;
}

char *json_compact(const json_t *value) {
    Buffer text = {0};
    json_encode(&text, value, JSON_COMPACT);
    buffer_append(&text, "", 1);
    if (text.failed) buffer_free(&text);
    return (char *)text.data;
}

void json_quote(Buffer *sql, const json_t *value) {
    char *text = json_compact(value);
    buffer_quote(sql, '\'', text ? text : "");
    sql->failed |= !text;
    free(text);
}

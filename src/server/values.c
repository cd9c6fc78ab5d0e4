#include "server/values.h"

#include <ctype.h>
#include <sodium.h>

#include "array/dataset.h"
#include "base/json.h"
#include "query/output/digits.h"

static const char UUID_SHAPE[UUID_SIZE] = "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx";

json_t *json_time(int64_t time) {
    char text[DIGITS_ROOM];
    stpcpy(put_timestamp(text, time / 1000000, 3), "Z");
    return json_string(text);
}

void json_append(Buffer *out, const json_t *value) {
    json_encode(out, value, JSON_COMPACT | JSON_REAL_PRECISION(15));
}

void json_push(json_t **list, json_t *item) {
    if (json_array_append_new(*list, item) == 0) return;
    json_decref(*list);
    *list = NULL;
}

json_t *json_pluck(json_t *list, const char *key) {
    json_t *members = list ? json_array() : NULL, *item;
    size_t index;
    json_array_foreach(list, index, item)
        json_push(&members, json_incref(json_object_get(item, key)));
    json_decref(list);
    return members;
}

json_t *json_find_named(const json_t *list, const char *name) {
    json_t *item;
    size_t index;
    json_array_foreach(list, index, item) if (json_has(item, "name", name)) return item;
    return NULL;
}

const char *path_below(const char *prefix, const char *path) {
    size_t length = strlen(prefix);
    bool is_below = !strncmp(path, prefix, length) && (!path[length] || path[length] == '/');
    return is_below ? path + length : NULL;
}

void uuid_make(char out[UUID_SIZE]) {
    randombytes_buf(out, UUID_SIZE);
    for (size_t i = 0; i < UUID_SIZE; i++) {
        char shape = UUID_SHAPE[i];
        int digit = shape == 'y' ? 8 + (out[i] & 3) : out[i] & 15;
        out[i] = shape == 'x' || shape == 'y' ? "0123456789abcdef"[digit] : shape;
    }
}

bool uuid_parse(const char *text, char out[UUID_SIZE]) {
    for (size_t i = 0; i < UUID_SIZE; i++) {
        unsigned char letter = (unsigned char)text[i];
        if (isalnum(UUID_SHAPE[i]) ? !isxdigit(letter) : letter != UUID_SHAPE[i]) return false;
        out[i] = (char)tolower(letter);
    }
    return true;
}

#include "query/member.h"

#include <string.h>

#include "array/dataset.h"

static int key_length(const char *keys) {
    return (int)strcspn(keys, " ");
}

static const char *next_key(const char *keys) {
    keys += key_length(keys);
    return keys + (*keys == ' ');
}

json_t *member_find(const json_t *object, const char *keys) {
    for (; *keys; keys = next_key(keys)) {
        json_t *value = json_object_getn(object, keys, (size_t)key_length(keys));
        if (value && !json_is_null(value)) return value;
    }
    return NULL;
}

bool key_is_among(const char *key, const char *keys) {
    for (; *keys; keys = next_key(keys))
        if (strlen(key) == (size_t)key_length(keys) && !strncmp(key, keys, strlen(key)))
            return true;
    return false;
}

Status members_check(json_t *object, const char *keys, Error *err) {
    if (!json_is_object(object)) return error_set(err, ST_INVALID, "expected an object");
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        if (!key_is_among(key, keys))
            return error_set(err, ST_INVALID, "unknown key '%s'; the keys here are: %s", key,
                             *keys ? keys : "none");
    }
    return ST_OK;
}

static Status wrong_type(const char *keys, const char *expected, Error *err) {
    return error_set(err, ST_INVALID, "%.*s: expected %s", key_length(keys), keys, expected);
}

Status member_text(const json_t *object, const char *keys, const char **out, Error *err) {
    json_t *value = member_find(object, keys);
    if (value && !json_is_string(value)) return wrong_type(keys, "a string", err);
    if (value) *out = json_string_value(value);
    return ST_OK;
}

Status member_list(const json_t *object, const char *keys, json_t **out, Error *err) {
    json_t *value = member_find(object, keys);
    if (value && !json_is_array(value)) return wrong_type(keys, "a list", err);
    if (value) *out = value;
    return ST_OK;
}

Status member_flag(const json_t *object, const char *keys, bool *out, Error *err) {
    json_t *value = member_find(object, keys);
    if (value && !json_is_boolean(value)) return wrong_type(keys, "true or false", err);
    if (value) *out = json_is_true(value);
    return ST_OK;
}

Status member_required_text(const json_t *object, const char *keys, const char **out, Error *err) {
    *out = NULL;
    TRY(member_text(object, keys, out, err));
    return *out ? ST_OK : error_set(err, ST_INVALID, "%.*s is missing", key_length(keys), keys);
}

json_t *json_from_bytes(const char *text) {
    json_t *value = json_string(text);
    if (value) return value;
    Arena arena = {0};
    value = json_string(name_copy(&arena, text, strlen(text)));
    arena_free(&arena);
    return value;
}

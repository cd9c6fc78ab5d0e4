#include "format/zarr/json.h"

#include <ctype.h>
#include <sodium.h>
#include <stdlib.h>

#include "base/json.h"

/* A number that jansson refuses travels as text after a NUL. */
#define DISGUISE "\"\\u0000"

static size_t token_size(const char *at, size_t left) {
    size_t size = 1;
    if (*at == '"') {
        while (size < left && at[size] != '"') size += at[size] == '\\' ? 2 : 1;
        return MIN(size + 1, left);
    }
    for (size = 0; size < left && (isalnum((uint8_t)at[size]) || at[size] == '-' ||
                                   at[size] == '+' || at[size] == '.');)
        size++;
    return MAX(size, 1);
}

static bool needs_disguise(const char *token, size_t size) {
    enum { DIGITS_THAT_FIT = 18 };
    size_t sign = *token == '-', digits = 0;
    token += sign, size -= sign;
    while (digits < size && isdigit((uint8_t)token[digits])) digits++;
    if (digits == size) return digits > DIGITS_THAT_FIT;
    return (size == 3 && !memcmp(token, "NaN", 3)) || (size == 8 && !memcmp(token, "Infinity", 8));
}

Status metadata_parse(Bytes text, json_t **out, Error *err) {
    Buffer strict = {0};
    const char *copied = (const char *)text.data, *end = copied + text.size;
    if (text.size >= 3 && !memcmp(copied, "\xEF\xBB\xBF", 3)) copied += 3;
    for (const char *at = copied, *next; at < end; at = next) {
        next = at + token_size(at, (size_t)(end - at));
        if (!needs_disguise(at, (size_t)(next - at))) continue;
        buffer_append(&strict, copied, (size_t)(at - copied));
        buffer_printf(&strict, DISGUISE "%.*s\"", (int)(next - at), at);
        copied = next;
    }
    buffer_append(&strict, copied, (size_t)(end - copied));
    json_error_t fault;
    Status st = buffer_status(&strict, err);
    *out = st ? NULL : json_loadb(buffer_text(&strict), strict.size, JSON_ALLOW_NUL, &fault);
    buffer_free(&strict);
    if (st || *out) return st;
    return error_set(err, ST_CORRUPT, "damaged JSON at line %d: %s", fault.line, fault.text);
}

bool metadata_number(const json_t *value, long double *out) {
    if (json_is_number(value)) {
        *out = json_is_integer(value) ? (long double)json_integer_value(value)
                                      : json_real_value(value);
        return true;
    }
    if (json_string_length(value) < 2 || *json_string_value(value)) return false;
    char *end;
    *out = strtold(json_string_value(value) + 1, &end);
    return !*end;
}

const char *metadata_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

bool metadata_base64(const json_t *value, Arena *arena, Bytes *out) {
    size_t length = json_string_length(value);
    uint8_t *bytes = json_is_string(value) ? arena_alloc(arena, length, 1) : NULL;
    out->data = bytes;
    return bytes && !sodium_base642bin(bytes, length, json_string_value(value), length, NULL,
                                       &out->size, NULL, sodium_base64_VARIANT_ORIGINAL);
}

/* TYPE_COUNT if it is not a single value. */
static Type type_of(const json_t *value) {
    long double number;
    if (metadata_number(value, &number)) {
        if (!(number > 0x1p53L || number < -0x1p53L) || number == (double)number) return TYPE_F64;
        return number < -0x1p63L || number >= 0x1p64L ? TYPE_F64
               : number < 0x1p63L                     ? TYPE_I64
                                                      : TYPE_U64;
    }
    return json_is_string(value) ? TYPE_TEXT : json_is_boolean(value) ? TYPE_BOOL : TYPE_COUNT;
}

static Type type_of_items(const json_t *list) {
    Type type = json_array_size(list) ? type_of(json_array_get(list, 0)) : TYPE_F64;
    for (size_t i = 1; i < json_array_size(list); i++) {
        Type other = type_of(json_array_get(list, i));
        if (other != type)
            type = type_is_numeric(type) && type_is_numeric(other) ? TYPE_F64 : TYPE_COUNT;
    }
    return type;
}

/* Each of these is false when out of memory. */
static bool set_cell(const json_t *value, Arena *arena, Values *values, size_t index) {
    long double number = 0;
    metadata_number(value, &number);
    switch (values->type) {
    case TYPE_F64: ((double *)values->data)[index] = (double)number; return true;
    case TYPE_I64: ((int64_t *)values->data)[index] = (int64_t)number; return true;
    case TYPE_U64: ((uint64_t *)values->data)[index] = (uint64_t)number; return true;
    case TYPE_BOOL: ((uint8_t *)values->data)[index] = json_is_true(value); return true;
    default:
        return text_copy(arena, json_string_value(value), (uint32_t)json_string_length(value),
                         (Text *)values->data + index);
    }
}

static bool set_as_json(const json_t *value, Arena *arena, Values *out) {
    char *text = json_compact(value);
    /* Takes the disguises off again. */
    for (char *at = text; at && (at = strstr(at, DISGUISE));) {
        char *number = at + strlen(DISGUISE);
        size_t size = strcspn(number, "\"");
        if (number[size] && needs_disguise(number, size)) {
            memmove(at, number, size);
            memmove(at + size, number + size + 1, strlen(number + size));
        }
        at++;
    }
    *out = (Values){TYPE_TEXT, 1, .data = arena_alloc(arena, 1, sizeof(Text))};
    bool is_set = text && out->data && text_copy(arena, text, (uint32_t)strlen(text), out->data);
    free(text);
    return is_set;
}

static bool set_values(const json_t *value, Arena *arena, Values *out) {
    bool is_list = json_is_array(value);
    *out = (Values){.type = is_list ? type_of_items(value) : type_of(value),
                    .count = is_list ? json_array_size(value) : 1};
    if (out->type == TYPE_COUNT) return set_as_json(value, arena, out);
    bool is_set = (out->data = arena_alloc(arena, out->count, type_size(out->type)));
    for (size_t i = 0; is_set && i < out->count; i++)
        is_set = set_cell(is_list ? json_array_get(value, i) : value, arena, out, i);
    return is_set;
}

Status attributes_from_json(const json_t *object, Arena *arena, Attribute **items, size_t *count,
                            Error *err) {
    *count = 0;
    if (!(*items = arena_alloc(arena, json_object_size(object) + 1, sizeof **items)))
        return error_nomem(err);
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)object, name, value) {
        if (json_is_null(value) || !strcmp(name, "_ARRAY_DIMENSIONS") ||
            !strcmp(name, "_NCProperties") || !strncasecmp(name, "_nczarr_", strlen("_nczarr_")))
            continue;
        Attribute *attribute = &(*items)[(*count)++];
        if (!(attribute->name = arena_strdup(arena, name)) ||
            !set_values(value, arena, &attribute->values))
            return error_nomem(err);
    }
    return ST_OK;
}

/* text.h: looking for text, in JSON. */
#pragma once

#include "engine/tree.h"

/* "" unless it is a string. */
static inline const char *string_text(const json_t *string) {
    return json_is_string(string) ? json_string_value(string) : "";
}

/* The place of the first item that equals `wanted`, or the array's size. */
static inline size_t array_find(const json_t *array, const json_t *wanted) {
    size_t i = 0;
    while (i < json_array_size(array) && !json_equal(json_array_get(array, i), wanted)) i++;
    return i;
}

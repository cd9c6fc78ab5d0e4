/* text.h: looking for text, in sets of words and in JSON. */
#pragma once

#include <strings.h>

#include "engine/tree.h"

/* `words` has spaces between them, and case is ignored. A word that ends in '*' stands for all that
 * begin like it. */
static inline bool words_have_part(const char *words, const char *text, size_t length) {
    for (size_t size; *words; words += size + (words[size] == ' ')) {
        size = strcspn(words, " ");
        size_t fixed = size - (size > 1 && words[size - 1] == '*');
        if ((fixed < size ? length >= fixed : length == size) && !strncasecmp(words, text, fixed))
            return true;
    }
    return false;
}

static inline bool words_have(const char *words, const char *text) {
    return words_have_part(words, text, strlen(text));
}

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

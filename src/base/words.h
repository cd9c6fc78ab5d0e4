/* words.h: small sets of words, written as one string. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <strings.h>

/* `words` has spaces between them, and case is ignored. A word that ends in '*' stands for all that
 * begin like it. */
static inline bool words_have_part(const char *words, const char *text, size_t length) {
    for (size_t size; *words; words += size + (words[size] == ' ')) {
        size = strcspn(words, " ");
        size_t fixed = size - (size > 1 && words[size - 1] == '*');
        if (size && (fixed < size ? length >= fixed : length == size) &&
            !strncasecmp(words, text, fixed))
            return true;
    }
    return false;
}

static inline bool words_have(const char *words, const char *text) {
    return words_have_part(words, text, strlen(text));
}

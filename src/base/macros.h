/* macros.h: small helpers that every layer uses. */
#pragma once

#include <stdbool.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PRINTF_LIKE(format_index, first) __attribute__((format(printf, format_index, first)))

static inline bool is_digit(char c) {
    return (unsigned)(c - '0') < 10;
}

/* Marks a loop that is compiled once per instruction set and picked at load time, which is before
 * ThreadSanitizer is ready. Sanitized builds take one copy, which also compiles faster. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__) && \
    !defined(__SANITIZE_ADDRESS__)
#define KERNEL __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define KERNEL
#endif

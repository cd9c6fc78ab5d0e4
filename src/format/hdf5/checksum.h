/* checksum.h: Bob Jenkins's lookup3 hash, which guards the newer structures. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *bytes; /* followed by at least 4 more that may be read */
    size_t size;
    uint32_t stored;
    const char *what;
} Sum;

uint32_t lookup3(const void *bytes, size_t size);
/* One of those that do not match, or NULL. Many at once take much less time than one by one. */
const Sum *sums_find_wrong(const Sum *sums, size_t count);

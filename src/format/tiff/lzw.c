/* A code's string is the one before it in the output plus the next byte, so it already lies there
 * in one piece. The table holds only where each starts, and decoding is a copy. */
#include "format/tiff/lzw.h"

#include <string.h>

enum { CLEAR = 256, END = 257, FIRST_FREE = 258, FIRST_WIDTH = 9, LAST_WIDTH = 12, STEP = 16 };

/* A writer may go on for a while after the table is full; libtiff allows this long. */
enum { TABLE_SIZE = (1 << LAST_WIDTH) + 1024 };

typedef struct {
    const uint8_t *start;
    size_t length;
} String;

/* The 32 bits at a bit position, with zeros past the end. */
static inline uint32_t peek(Bytes in, size_t bit) {
    uint32_t word = 0;
    if (__builtin_expect(bit / 8 + sizeof word <= in.size, 1)) {
        memcpy(&word, in.data + bit / 8, sizeof word);
    } else if (bit / 8 < in.size) {
        uint8_t tail[sizeof word] = {0};
        memcpy(tail, in.data + bit / 8, in.size - bit / 8);
        memcpy(&word, tail, sizeof word);
    }
    return __builtin_bswap32(word) << bit % 8;
}

/* Most strings are short, and one wide move with a harmless excess copies them. A string's last
 * byte may be the first that this very copy writes, so it is moved again by itself. */
static inline uint8_t *copy(String string, uint8_t *to, const uint8_t *end) {
    size_t room = (size_t)(end - to), length = string.length;
    if (__builtin_expect(length <= STEP && room >= STEP, 1)) {
        uint8_t bytes[STEP];
        memcpy(bytes, string.start, STEP);
        memcpy(to, bytes, STEP);
    } else {
        length = MIN(length, room);
        memmove(to, string.start, length);
    }
    to[length - 1] = string.start[length - 1];
    return to + length;
}

KERNEL Status lzw_decode(Bytes in, uint8_t *out, size_t size, Error *err) {
    uint8_t literals[CLEAR + STEP] = {0};
    String table[TABLE_SIZE];
    for (size_t i = 0; i < CLEAR; i++) {
        literals[i] = (uint8_t)i;
        table[i] = (String){literals + i, 1};
    }
    const uint8_t *end = out + size;
    size_t bit = 0, next = FIRST_FREE, width = FIRST_WIDTH, widen_at = 1 << FIRST_WIDTH;
    while (out < end) {
        size_t code = peek(in, bit) >> (32 - width);
        bit += width;
        if (__builtin_expect(code == CLEAR, 0)) {
            next = FIRST_FREE;
            width = FIRST_WIDTH;
            widen_at = 1 << FIRST_WIDTH;
            continue;
        }
        if (code >= next || code == END || bit > in.size * 8) break;
        String string = table[code];
        table[next++] = (String){out, string.length + 1};
        out = copy(string, out, end);
        if (__builtin_expect(next < widen_at, 1)) continue;
        if (next == TABLE_SIZE) break;
        width++;
        widen_at = width == LAST_WIDTH ? TABLE_SIZE : (size_t)1 << width;
    }
    return out == end ? ST_OK : error_set(err, ST_CORRUPT, "lzw: damaged data");
}

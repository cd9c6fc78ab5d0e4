#include "format/hdf5/checksum.h"

#include <stdbool.h>
#include <string.h>

#include "base/macros.h"

enum { ROUND = 12, LANES = 8 };

typedef uint32_t Quad __attribute__((vector_size(16)));
typedef uint32_t Lanes __attribute__((vector_size(4 * LANES)));

/* These work on numbers and on vectors alike. */
#define ROTATE(x, bits) ((x) << (bits) | (x) >> (32 - (bits)))
#define STIR(x, y, z, bits) ((x) -= (z), (x) ^= ROTATE(z, bits), (z) += (y))
#define MIX(a, b, c)                                                                             \
    (STIR(a, b, c, 4), STIR(b, c, a, 6), STIR(c, a, b, 8), STIR(a, b, c, 16), STIR(b, c, a, 19), \
     STIR(c, a, b, 4))
#define FOLD(x, y, bits) ((x) ^= (y), (x) -= ROTATE(y, bits))

/* A sum under way. */
typedef struct {
    const Sum *sum;
    const uint8_t *at;
    size_t left;
    uint32_t a, b, c;
} Hash;

static Hash hash_start(const Sum *sum) {
    uint32_t seed = 0xDEADBEEFU + (uint32_t)sum->size;
    return (Hash){sum, sum->bytes, sum->size, seed, seed, seed};
}

static uint32_t hash_finish(const Hash *hash) {
    uint32_t a = hash->a, b = hash->b, c = hash->c, words[3];
    const uint8_t *at = hash->at;
    size_t left = hash->left;
    for (; left > ROUND; left -= ROUND, at += ROUND) {
        memcpy(words, at, ROUND);
        a += words[0], b += words[1], c += words[2];
        MIX(a, b, c);
    }
    if (left) {
        memset(words, 0, ROUND);
        memcpy(words, at, left);
        a += words[0], b += words[1], c += words[2];
        FOLD(c, b, 14), FOLD(a, c, 11), FOLD(b, a, 25), FOLD(c, b, 16);
        FOLD(a, c, 4), FOLD(b, a, 14), FOLD(c, b, 24);
    }
    return c;
}

uint32_t lookup3(const void *bytes, size_t size) {
    Sum sum = {.bytes = bytes, .size = size};
    Hash hash = hash_start(&sum);
    return hash_finish(&hash);
}

/* Each step of one hash waits for the last, so vectors help only across several. */
KERNEL static void hashes_advance(Hash *hashes, size_t rounds) {
    Lanes a, b, c;
    for (size_t i = 0; i < LANES; i++) a[i] = hashes[i].a, b[i] = hashes[i].b, c[i] = hashes[i].c;
    for (size_t at = 0; at < rounds * ROUND; at += ROUND) {
        Lanes rows[4];
        for (size_t i = 0; i < 4; i++) {
            Quad low, high;
            memcpy(&low, hashes[i].at + at, sizeof low);
            memcpy(&high, hashes[i + 4].at + at, sizeof high);
            rows[i] = __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
        }
        Lanes ab01 = __builtin_shufflevector(rows[0], rows[1], 0, 8, 1, 9, 4, 12, 5, 13);
        Lanes ab23 = __builtin_shufflevector(rows[2], rows[3], 0, 8, 1, 9, 4, 12, 5, 13);
        Lanes c01 = __builtin_shufflevector(rows[0], rows[1], 2, 10, 3, 11, 6, 14, 7, 15);
        Lanes c23 = __builtin_shufflevector(rows[2], rows[3], 2, 10, 3, 11, 6, 14, 7, 15);
        a += __builtin_shufflevector(ab01, ab23, 0, 1, 8, 9, 4, 5, 12, 13);
        b += __builtin_shufflevector(ab01, ab23, 2, 3, 10, 11, 6, 7, 14, 15);
        c += __builtin_shufflevector(c01, c23, 0, 1, 8, 9, 4, 5, 12, 13);
        MIX(a, b, c);
    }
    for (size_t i = 0; i < LANES; i++) {
        Hash *hash = &hashes[i];
        *hash = (Hash){
            hash->sum, hash->at + rounds * ROUND, hash->left - rounds * ROUND, a[i], b[i], c[i]};
    }
}

const Sum *sums_find_wrong(const Sum *sums, size_t count) {
    enum { FEWEST_LANES = 3 }; /* that pay */
    Hash hashes[LANES];
    size_t busy = 0;
    for (size_t next = 0;;) {
        while (busy < LANES && next < count) hashes[busy++] = hash_start(&sums[next++]);
        if (busy < FEWEST_LANES) break;
        Hash *shortest = hashes;
        for (size_t i = 1; i < LANES; i++) {
            if (i >= busy)
                hashes[i] = hashes[0];
            else if (hashes[i].left < shortest->left)
                shortest = &hashes[i];
        }
        if (shortest->left > ROUND) hashes_advance(hashes, (shortest->left - 1) / ROUND);
        if (hash_finish(shortest) != shortest->sum->stored) return shortest->sum;
        *shortest = hashes[--busy];
    }
    for (size_t i = 0; i < busy; i++)
        if (hash_finish(&hashes[i]) != hashes[i].sum->stored) return hashes[i].sum;
    return NULL;
}

#include <string.h>

#include "codec/decoders.h"

enum { FLETCHER_MODULUS = 65535, FLETCHER_BLOCK = 256 /* words whose sums fit 32 bits */ };

/* Over big-endian words. Within a block the second sum is a weighted one, which vectorises. */
KERNEL static uint32_t fletcher32(const uint8_t *bytes, size_t size) {
    uint64_t low = 0, high = 0;
    for (size_t left = size / 2; left;) {
        uint32_t count = (uint32_t)MIN(left, FLETCHER_BLOCK), plain = 0, weighted = 0;
        for (size_t i = 0; i < count; i++) {
            uint32_t word = (uint32_t)bytes[2 * i] << 8 | bytes[2 * i + 1];
            plain += word;
            weighted += word * (count - (uint32_t)i);
        }
        high = (high + low * count + weighted) % FLETCHER_MODULUS;
        low = (low + plain) % FLETCHER_MODULUS;
        bytes += 2 * (size_t)count;
        left -= count;
    }
    if (size % 2) {
        low += (uint64_t)*bytes << 8;
        high += low;
    }
    return (uint32_t)(high % FLETCHER_MODULUS << 16 | low % FLETCHER_MODULUS);
}

/* Writers store a sum of 0 as 65535. */
static uint32_t reduce_halves(uint32_t sums) {
    return (sums >> 16) % FLETCHER_MODULUS << 16 | (sums & 0xFFFF) % FLETCHER_MODULUS;
}

bool check_fletcher32(Bytes data, uint32_t stored) {
    uint32_t sums = fletcher32(data.data, data.size);
    /* HDF5 before 1.6.3 swapped the bytes of each half. */
    uint32_t swapped = (stored & 0x00FF00FFU) << 8 | (stored >> 8 & 0x00FF00FFU);
    return sums == reduce_halves(stored) || sums == reduce_halves(swapped);
}

#ifdef __x86_64__
__attribute__((target("sse4.2"))) static uint32_t crc32c_words(uint32_t crc, Bytes *data) {
    for (uint64_t word; data->size >= 8; *data = (Bytes){data->data + 8, data->size - 8}) {
        memcpy(&word, data->data, 8);
        crc = (uint32_t)__builtin_ia32_crc32di(crc, word);
    }
    return crc;
}
#endif

bool check_crc32c(Bytes data, uint32_t stored) {
    uint32_t crc = UINT32_MAX;
#ifdef __x86_64__
    if (__builtin_cpu_supports("sse4.2")) crc = crc32c_words(crc, &data);
#endif
    for (size_t i = 0; i < data.size; i++) {
        crc ^= data.data[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78U : 0);
    }
    return ~crc == stored;
}

bool check_crc32(Bytes data, uint32_t stored) {
    return libdeflate_crc32(0, data.data, data.size) == stored;
}

bool check_adler32(Bytes data, uint32_t stored) {
    return libdeflate_adler32(1, data.data, data.size) == stored;
}

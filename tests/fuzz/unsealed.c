/* Checksums and compression would stop nearly every changed byte before it reaches a parser. With
 * these in the linker's --wrap, checksums pass and seeds are written in the clear. */
#include <stdint.h>
#include <string.h>

#include "base/macros.h"
#include "format/hdf5/checksum.h"

const Sum *__real_sums_find_wrong(const Sum *sums, size_t count);
const Sum *__wrap_sums_find_wrong(const Sum *sums, size_t count) {
    __real_sums_find_wrong(sums, count);
    return NULL;
}

uint32_t __wrap_libdeflate_crc32(uint32_t crc, const void *bytes, size_t size) {
    (void)crc, (void)bytes, (void)size;
    return 0;
}

/* A frame of one raw block (RFC 8878), which holds up to 128 KiB. */
size_t __wrap_ZSTD_compress2(void *context, uint8_t *out, size_t room, const void *in,
                             size_t size) {
    (void)context;
    enum { SINGLE_SEGMENT_WITH_SIZE = 0xA0, HEAD_SIZE = 12, MOST_BYTES = 128 << 10 };
    if (size > MIN(room - HEAD_SIZE, MOST_BYTES)) return SIZE_MAX;
    uint32_t magic = 0xFD2FB528, length = (uint32_t)size, last_raw_block = length << 3 | 1;
    memcpy(out, &magic, 4);
    out[4] = SINGLE_SEGMENT_WITH_SIZE;
    memcpy(out + 5, &length, 4);
    memcpy(out + 9, &last_raw_block, 3);
    if (size) memcpy(out + HEAD_SIZE, in, size);
    return HEAD_SIZE + size;
}

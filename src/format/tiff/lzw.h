/* lzw.h: TIFF's LZW (TIFF 6.0, section 13), the default compression of a COG. */
#pragma once

#include "codec/codec.h"

/* False for the bit order of TIFF 5.0 and before, whose first code reads differently. */
static inline bool lzw_is_standard(Bytes in) {
    return in.size >= 2 && in.data[0] == 0x80 && !(in.data[1] & 0x80);
}

/* Fills `out`, ignoring whatever the input holds beyond that. */
Status lzw_decode(Bytes in, uint8_t *out, size_t size, Error *err);

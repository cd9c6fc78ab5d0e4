/* stride.h: text in strides of 64 bytes, with a bit for each byte. */
#pragma once

#include <string.h>
#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "format/text/records.h"

enum { STRIDE = 64 };

/* The bytes from `low` to `high`. */
typedef uint64_t StrideFind(const char *bytes, char low, char high);

static inline uint64_t stride_find(const char *bytes, char low, char high) {
    uint64_t found = 0;
#ifdef __SSE2__
    for (int i = 0; i < STRIDE; i += 16) {
        __m128i part = _mm_loadu_si128((const __m128i *)(bytes + i)), nearest = _mm_set1_epi8(low);
        if (low != high) nearest = _mm_min_epu8(_mm_max_epu8(part, nearest), _mm_set1_epi8(high));
        found |= (uint64_t)(unsigned)_mm_movemask_epi8(_mm_cmpeq_epi8(part, nearest)) << i;
    }
#else
    for (int i = 0; i < STRIDE; i++)
        found |= (uint64_t)((uint8_t)(bytes[i] - low) <= (uint8_t)(high - low)) << i;
#endif
    return found;
}

/* A loop over strides is inlined twice: as a KERNEL, and as WIDE for processors that have it.
 * AddressSanitizer's build takes the first way, so that the tests cover both. */
#define STRIDE_LOOP static inline __attribute__((always_inline))
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__)
#define WIDE __attribute__((target("avx512bw,avx512vbmi2,bmi,bmi2,popcnt")))

static inline bool strides_are_wide(void) {
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vbmi2");
}

WIDE static inline uint64_t stride_find_widely(const char *bytes, char low, char high) {
    __m512i all = _mm512_loadu_si512(bytes), first = _mm512_set1_epi8(low);
    return low == high ? _mm512_cmpeq_epi8_mask(all, first)
                       : _mm512_cmple_epu8_mask(_mm512_sub_epi8(all, first),
                                                _mm512_set1_epi8((char)(high - low)));
}
#endif

STRIDE_LOOP uint64_t stride_line_ends(StrideFind *find, const char *bytes) {
    return find(bytes, '\n', '\n') | find(bytes, '\r', '\r');
}

/* The stride at `base`. One that passes the end of the text is copied to `room`, with NULs. */
static inline const char *stride_at(Span text, size_t base, char room[STRIDE]) {
    if (text.size - base >= STRIDE) return text.at + base;
    return memcpy(memset(room, 0, STRIDE), text.at + base, text.size - base);
}

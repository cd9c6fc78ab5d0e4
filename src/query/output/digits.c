#include "query/output/digits.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"

typedef unsigned __int128 Wide;

// clang-format off
#define FOUR_POWERS(base, b) (base), (base) * (b), (base) * (b) * (b), (base) * (b) * (b) * (b)
static const uint64_t tens[] = {
    FOUR_POWERS(1ULL, 10), FOUR_POWERS(10000ULL, 10), FOUR_POWERS(100000000ULL, 10),
    FOUR_POWERS(1000000000000ULL, 10), FOUR_POWERS(10000000000000000ULL, 10)};
static const uint64_t fives[] = {
    FOUR_POWERS(1ULL, 5), FOUR_POWERS(625ULL, 5), FOUR_POWERS(390625ULL, 5),
    FOUR_POWERS(244140625ULL, 5), FOUR_POWERS(152587890625ULL, 5), FOUR_POWERS(95367431640625ULL, 5),
    FOUR_POWERS(59604644775390625ULL, 5)};
#define DECADE(t) t "0" t "1" t "2" t "3" t "4" t "5" t "6" t "7" t "8" t "9"
static const char pairs[] = DECADE("0") DECADE("1") DECADE("2") DECADE("3") DECADE("4")
                            DECADE("5") DECADE("6") DECADE("7") DECADE("8") DECADE("9");
// clang-format on

static int count_digits(uint64_t value) {
    int guess = (64 - __builtin_clzll(value | 1)) * 1233 >> 12; /* 1233/4096 is about log10(2) */
    return guess + ((value | 1) >= tens[guess]);
}

/* The last `count` digits, with leading zeros. */
static inline char *put_padded(char *at, uint64_t value, int count) {
    int left = count;
    for (; left >= 2; left -= 2, value /= 100) memcpy(at + left - 2, pairs + value % 100 * 2, 2);
    if (left) *at = (char)('0' + value % 10);
    return at + count;
}

char *put_unsigned(char *at, uint64_t value) {
    return put_padded(at, value, count_digits(value));
}

char *put_signed(char *at, int64_t value) {
    *at = '-';
    return put_unsigned(at + (value < 0), value < 0 ? -(uint64_t)value : (uint64_t)value);
}

char *put_decimal(char *at, __int128 value, int scale) {
    enum { HALF = 19, ALL = 2 * HALF + 2 };
    Wide size = value < 0 ? -(Wide)value : (Wide)value;
    char digits[ALL];
    put_padded(put_padded(digits, (uint64_t)(size / tens[HALF]), ALL - HALF),
               (uint64_t)(size % tens[HALF]), HALF);
    int first = 0, point = ALL - scale;
    while (first < point - 1 && digits[first] == '0') first++;
    if (value < 0) *at++ = '-';
    at = mempcpy(at, digits + first, (size_t)(point - first));
    if (scale) *at++ = '.';
    return mempcpy(at, digits + point, (size_t)scale);
}

/* digits * 10^exponent */
typedef struct {
    uint64_t digits;
    int exponent;
} Decimal;

/* The shortest decimal that rounds to mantissa * 2^exponent, by Giulietti's Schubfach argument: in
 * units of the largest power of ten that is no wider than the rounding interval, that interval
 * holds at most one multiple of ten, and at least one whole number. The arithmetic is exact, so
 * this gives up where 128 bits do not suffice. */
static inline bool find_shortest(uint64_t mantissa, int exponent, bool is_lopsided, Decimal *out) {
    int power = (exponent * 1262611 - (is_lopsided ? 524031 : 0)) >> 22; /* log10 of the width */
    if (power <= -(int)COUNT_OF(fives) || power >= (int)COUNT_OF(tens)) return false;
    bool is_large = exponent > 0;
    int shift = 2 - exponent + power;
    Wide quarter = is_large ? (Wide)1 << exponent : fives[-power]; /* of the gap to the next */
    Wide unit = is_large ? (Wide)tens[power] << 2 : (Wide)1 << shift;
    Wide middle = quarter * (mantissa << 2);
    Wide low = middle - (is_lopsided ? quarter : 2 * quarter) + (mantissa & 1);
    Wide high = middle + 2 * quarter - (mantissa & 1);
    uint64_t below = (uint64_t)(is_large ? middle / unit : middle >> shift), round = below / 10;

    bool fits_below = round * 10 * unit >= low, fits_above = (round * 10 + 10) * unit <= high;
    if (fits_below != fits_above) {
        *out = (Decimal){round + fits_above, power + 1};
        return true;
    }
    Wide floor = below * unit;
    bool is_nearer_above = 2 * (middle - floor) + (below & 1) > unit;
    bool takes_above = floor < low || (floor + unit <= high && is_nearer_above);
    *out = (Decimal){below + takes_above, power};
    return true;
}

static inline Decimal strip_zeros(Decimal number) {
    while (number.digits % 10000 == 0)
        number = (Decimal){number.digits / 10000, number.exponent + 4};
    if (number.digits % 100 == 0) number = (Decimal){number.digits / 100, number.exponent + 2};
    if (number.digits % 10 == 0) number = (Decimal){number.digits / 10, number.exponent + 1};
    return number;
}

/* Writes the digits one place late, then moves the first `whole` of them back over the point. */
static inline char *put_pointed(char *at, uint64_t digits, int count, int whole) {
    put_padded(at + 1, digits, count);
    char carried = '.';
    for (int i = whole; i >= 0; i--) {
        char displaced = at[i];
        at[i] = carried;
        carried = displaced;
    }
    return at + count + 1;
}

static inline char *put_shortest(char *at, Decimal number) {
    enum { MOST_WHOLE_DIGITS = 16, MOST_LEADING_ZEROS = 4 };
    int count = count_digits(number.digits), whole = count + number.exponent;
    if (whole > MOST_WHOLE_DIGITS || whole < -MOST_LEADING_ZEROS) {
        at = put_pointed(at, number.digits, count, 1) - (count == 1);
        *at++ = 'e';
        return put_signed(at, whole - 1);
    }
    if (number.exponent >= 0)
        return mempcpy(put_padded(at, number.digits * tens[number.exponent], whole), ".0", 2);
    if (whole <= 0) return put_padded(mempcpy(at, "0.", 2), number.digits, -number.exponent);
    return put_pointed(at, number.digits, count, whole);
}

/* For the far ends of the range. */
static char *put_by_trial(char *at, double value, bool is_single) {
    for (int digits = is_single ? FLT_DIG : DBL_DIG;; digits++) {
        int length = snprintf(at, DIGITS_ROOM - 1, "%.*g", digits, value);
        if ((is_single ? strtof(at, NULL) : strtod(at, NULL)) == value) return at + length;
    }
}

static inline char *put_binary(char *at, double value, uint64_t bits, bool is_single) {
    int fraction_bits = (is_single ? FLT_MANT_DIG : DBL_MANT_DIG) - 1;
    int bias = (is_single ? FLT_MAX_EXP : DBL_MAX_EXP) - 1;
    if (isnan(value)) return mempcpy(at, "NaN", 3);
    *at = '-';
    at += signbit(value) != 0;
    if (isinf(value) || value == 0) return mempcpy(at, value == 0 ? "0.0" : "inf", 3);
    uint64_t leading = UINT64_C(1) << fraction_bits, fraction = bits & (leading - 1);
    int exponent = (int)(bits >> fraction_bits & (uint64_t)(2 * bias + 1)) - bias - fraction_bits;
    Decimal number;
    return find_shortest(leading | fraction, exponent, !fraction, &number)
               ? put_shortest(at, strip_zeros(number))
               : put_by_trial(at, fabs(value), is_single);
}

char *put_float(char *at, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return put_binary(at, value, bits, true);
}

char *put_double(char *at, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return put_binary(at, value, bits, false);
}

static char *put_pair(char *at, char before, int64_t value) {
    *at = before;
    return put_padded(at + 1, (uint64_t)value, 2);
}

char *put_date(char *at, int64_t days) {
    Date date = date_from_days(days);
    uint64_t year = (uint64_t)llabs(date.year);
    if (date.year < 0 || date.year > 9999) *at++ = date.year < 0 ? '-' : '+';
    at = put_padded(at, year, MAX(count_digits(year), 4));
    return put_pair(put_pair(at, '-', date.month), '-', date.day);
}

char *put_time(char *at, int64_t value, int scale) {
    int64_t seconds = value / (int64_t)tens[scale];
    uint64_t fraction = (uint64_t)value % tens[scale];
    at = put_padded(at, (uint64_t)(seconds / 3600), MAX(count_digits(seconds / 3600), 2));
    at = put_pair(put_pair(at, ':', seconds / 60 % 60), ':', seconds % 60);
    if (!fraction) return at;
    for (; fraction % 1000 == 0; scale -= 3) fraction /= 1000;
    *at = '.';
    return put_padded(at + 1, fraction, scale);
}

char *put_timestamp(char *at, int64_t value, int scale) {
    int64_t day = SECONDS_PER_DAY * (int64_t)tens[scale], within = value % day;
    at = put_date(at, floor_div(value, day));
    *at = 'T';
    return put_time(at + 1, within < 0 ? within + day : within, scale);
}

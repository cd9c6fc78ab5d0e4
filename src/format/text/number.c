#include "format/text/number.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { EXACT_DIGITS = 19, LONGEST_NUMBER = 400 };

/* Word processors write a minus of their own. */
static inline bool take_sign(Span *text) {
    size_t size = text->size && (*text->at == '-' || *text->at == '+');
    if (text->size > 3 && (uint8_t)*text->at == 0xE2 && !memcmp(text->at, "−", 3)) size = 3;
    bool is_negative = size && *text->at != '+';
    *text = span_skip(*text, size);
    return is_negative;
}

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (uint8_t)(byte))

/* Eight digits, one in each byte, of which the lowest is the first. */
static inline int32_t join_digits(uint64_t digits) {
    digits = (digits * 10 + (digits >> 8)) & UINT64_C(0x00FF00FF00FF00FF);
    digits = (digits * 100 + (digits >> 16)) & UINT64_C(0x0000FFFF0000FFFF);
    return (int32_t)(digits * 10000 + (digits >> 32));
}

/* A 1 in each byte that is no digit, of a word from which EACH_BYTE('0') has been taken. */
static inline uint64_t mark_non_digits(uint64_t digits) {
    return ((digits + EACH_BYTE(0x76)) | digits) >> 7 & EACH_BYTE(1);
}

/* Returns how many it took. The value wraps past EXACT_DIGITS of them. */
static inline size_t take_digits(Span *text, uint64_t *value) {
    size_t count = 0;
    for (uint64_t word; text->size - count >= sizeof word; count += sizeof word) {
        memcpy(&word, text->at + count, sizeof word);
        if (mark_non_digits(word ^= EACH_BYTE('0'))) break;
        *value = *value * 100000000 + (uint64_t)join_digits(word);
    }
    for (unsigned digit; count < text->size && (digit = (unsigned)(text->at[count] - '0')) < 10;
         count++)
        *value = *value * 10 + digit;
    *text = span_skip(*text, count);
    return count;
}

bool span_to_unsigned(Span text, uint64_t *out) {
    Span rest = text;
    *out = 0;
    size_t digits = take_digits(&rest, out);
    return digits && !rest.size &&
           (digits <= EXACT_DIGITS ||
            (digits == 20 && memcmp(text.at, "18446744073709551615", 20) <= 0));
}

bool span_to_integer(Span text, int64_t *out) {
    bool is_negative = take_sign(&text);
    uint64_t magnitude = 0;
    size_t digits = take_digits(&text, &magnitude);
    *out = (int64_t)(is_negative ? -magnitude : magnitude);
    return digits && digits <= EXACT_DIGITS && !text.size &&
           magnitude <= (uint64_t)INT64_MAX + is_negative;
}

/* False where one operation on exact values does not settle the rounding. */
static inline bool scale_exactly(uint64_t digits, int64_t exponent, double *out) {
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    if ((uint64_t)llabs(exponent) >= COUNT_OF(powers)) return false;
    double power = powers[llabs(exponent)];
    if (digits <= UINT64_C(1) << DBL_MANT_DIG) {
        *out = exponent < 0 ? (double)(int64_t)digits / power : (double)(int64_t)digits * power;
        return true;
    }
    long double wide = exponent < 0 ? (long double)digits / power : (long double)digits * power;
    long double error = wide * 2 * LDBL_EPSILON;
    *out = (double)(wide - error);
    return *out == (double)(wide + error);
}

static bool parse_slowly(Span text, char point, double *out) {
    char copy[LONGEST_NUMBER + 1];
    if (text.size > LONGEST_NUMBER) return false;
    for (size_t i = 0; i < text.size; i++) copy[i] = text.at[i] == point ? '.' : text.at[i];
    copy[text.size] = '\0';
    *out = strtod(copy, NULL);
    return isfinite(*out);
}

bool span_to_number(Span text, char point, double *out) {
    bool is_negative = take_sign(&text);
    Span rest = text;
    uint64_t digits = 0;
    size_t count = take_digits(&rest, &digits), decimals = 0;
    if (rest.size && *rest.at == point) {
        rest = span_skip(rest, 1);
        count += decimals = take_digits(&rest, &digits);
    }
    if (!count) {
        *out = is_negative ? -INFINITY : INFINITY;
        return span_is(text, "inf") || span_is(text, "infinity");
    }
    int64_t exponent = 0;
    if (rest.size && ((*rest.at | 0x20) != 'e' || !span_to_integer(span_skip(rest, 1), &exponent) ||
                      exponent < INT16_MIN))
        return false;
    if (count > EXACT_DIGITS || !scale_exactly(digits, exponent - (int64_t)decimals, out))
        if (!parse_slowly(text, point, out)) return false;
    if (is_negative) *out = -*out;
    return true;
}

bool span_to_whole_number(Span text, char point, int64_t *out) {
    double number;
    if (span_to_integer(text, out)) return true;
    if (!span_to_number(text, point, &number) || fabs(number) >= 1e15) return false;
    *out = (int64_t)number;
    return (double)*out == number;
}

static Span thousands_separator(Span text, char point) {
    static const char *const separators[] = {",", ".", "'", "’", " ", "\u00A0", "\u202F"};
    for (size_t i = 0; i < COUNT_OF(separators); i++)
        if (*separators[i] != point && span_starts_with(text, separators[i]))
            return (Span){text.at, strlen(separators[i])};
    return (Span){0};
}

Span span_ungroup(Span text, char point, char room[LONGEST_GROUPED]) {
    Span rest = text;
    uint64_t unused = 0;
    take_sign(&rest);
    if (text.size > LONGEST_GROUPED || !rest.size || *rest.at == '0') return (Span){0};
    size_t lead = take_digits(&rest, &unused), size = text.size - rest.size;
    Span separator = thousands_separator(rest, point);
    if (!lead || lead > 3 || !separator.size) return (Span){0};
    memcpy(room, text.at, size);
    for (; rest.size && *rest.at != point; size += 3) {
        if (rest.size < separator.size || memcmp(rest.at, separator.at, separator.size) != 0)
            return (Span){0};
        rest = span_skip(rest, separator.size);
        if (take_digits(&rest, &unused) != 3) return (Span){0};
        memcpy(room + size, rest.at - 3, 3);
    }
    memcpy(room + size, rest.at, rest.size);
    return (Span){room, size + rest.size};
}

/* From a word that starts with a field's `size` bytes, to its digits and those of the power of ten
 * to divide them by. Returns the sign, or NaN. Has no branch, so that it vectorises. */
static inline double split_word(uint64_t *word, uint64_t size, char point, uint64_t *power) {
    uint64_t is_negative = (*word & 0xFF) == '-';
    uint64_t digits = ((*word ^ EACH_BYTE('0')) & ~(is_negative * 0xFF)) << (-size * 8 & 63);
    uint64_t mark = mark_non_digits(digits); /* only the point may be one */
    uint64_t has_point = mark != 0, before = mark - has_point, place = mark * 0xFF;
    uint64_t misfit =
        (size - 1) >> 3 | (mark & before) | ((digits ^ EACH_BYTE(point ^ '0')) & place);
    *word = (digits & before) << 8 | (digits & ~(before | place));
    *power = mark | (1 - has_point) << 56;
    return misfit || size == is_negative + has_point ? NAN : is_negative ? -1 : 1;
}

/* Short loops let the processor overlap more rows than one long loop would. */
KERNEL void records_to_numbers(const Records *records, const Record *rows, size_t count,
                               size_t field, char point, double *out) {
    uint64_t words[NUMBER_BATCH], sizes[NUMBER_BATCH], powers[NUMBER_BATCH];
    const Records split = *records;
    for (size_t i = 0; i < count; i++) {
        Span cell = record_field(&split, rows[i], field);
        if ((size_t)(cell.at - split.text) + sizeof *words > split.size)
            cell = (Span){"too late", 0};
        memcpy(&words[i], cell.at, sizeof *words);
        sizes[i] = cell.size;
    }
    for (size_t i = 0; i < count; i++) out[i] = split_word(&words[i], sizes[i], point, &powers[i]);
    for (size_t i = 0; i < count; i++)
        out[i] = out[i] * join_digits(words[i]) / join_digits(powers[i]);
}

bool span_to_boolean(Span text, bool *out) {
    *out = span_is(text, "true");
    return *out || span_is(text, "false");
}

bool is_missing_word(Span text) {
    if (text.size < 2 || text.size > 4 || ((*text.at | 0x20) != 'n' && *text.at != '#'))
        return false;
    /* "Na" is sodium. */
    return (text.size == 2 && !memcmp(text.at, "NA", 2)) || span_is(text, "n/a") ||
           span_is(text, "#n/a") || span_is(text, "nan") || span_is(text, "null");
}

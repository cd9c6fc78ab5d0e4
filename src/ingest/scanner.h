/* scanner.h: a strict JSON reader for rows, which builds no tree and copies nothing. Rows are
 * objects, alone or in arrays, with commas, line ends or nothing between those. */
#pragma once

#include <string.h>

#include "format/text/records.h"

enum { MOST_VALUE_DEPTH = 256 };

typedef enum {
    VALUE_NULL,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_FRACTION,
    VALUE_STRING,
    VALUE_ESCAPED,
    VALUE_NESTED
} ValueKind;

typedef struct {
    ValueKind kind;
    Span text;     /* as written, but a string has no quotes */
    bool is_short; /* a number with at most 8 digits before its point, and no exponent */
    size_t decimals;
    uint64_t digits; /* of a short number, without its sign and point; wraps past 19 of them */
} Value;

/* The first fault is sticky, and ends every loop over rows and members. */
typedef struct {
    const char *start, *at, *end;
    const char *fault;
    bool in_array;
} Scanner;

/* A NUL must follow the text, which spares every step a check of the end. */
Scanner scanner_over(Span text);
/* Enters the next row; false at the end. */
bool scanner_next_row(Scanner *scanner);
/* False at the end of the row. */
bool scanner_next_member(Scanner *scanner, bool is_first, Span *key, Value *value);
/* Names the line and the column of the fault, if there is one. */
Status scanner_status(const Scanner *scanner, Error *err);

/* The text of a string that the scanner has passed. `out` has room for text.size bytes. */
Span string_unescape(Span text, char *out);

/* What follows is inline, since the loops over rows spend most of their time in it. The scan_
 * functions give the place after what they have passed. */

const char *scan_fault(Scanner *scanner, const char *at, const char *fault);
const char *scan_value(Scanner *scanner, const char *at, int depth, Value *out);

static inline const char *scan_digits(Scanner *scanner, const char *at, uint64_t *value) {
    if (!is_digit(*at)) return scan_fault(scanner, at, "expected a digit");
    do *value = *value * 10 + (uint64_t)(*at - '0');
    while (is_digit(*++at));
    return at;
}

static inline const char *scan_number(Scanner *scanner, const char *start, Value *out) {
    uint64_t digits = 0;
    const char *at = start + (*start == '-');
    const char *point = at = *at == '0' ? at + 1 : scan_digits(scanner, at, &digits);
    if (*at == '.') at = scan_digits(scanner, at + 1, &digits);
    bool has_exponent = (*at | 0x20) == 'e';
    if (has_exponent) at = scan_digits(scanner, at + 1 + (at[1] == '+' || at[1] == '-'), &digits);
    if (scanner->fault) {
        *out = (Value){.kind = VALUE_NULL};
        return at;
    }
    *out = (Value){at == point ? VALUE_INTEGER : VALUE_FRACTION,
                   {start, (size_t)(at - start)},
                   !has_exponent && point - start <= 8,
                   at == point ? 0 : (size_t)(at - point) - 1,
                   digits};
    return at;
}

static inline uint64_t word_at(const char *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

/* Passes printable ASCII other than a quote and a backslash, eight bytes at a time. */
static inline const char *skip_plain(const char *at, const char *end) {
    const uint64_t ones = UINT64_MAX / 255;
    for (; end - at >= 8; at += 8) {
        uint64_t word = word_at(at);
        uint64_t stops = (word | (word - ones * ' ') | ((word ^ ones * '"') - ones) |
                          ((word ^ ones * '\\') - ones)) &
                         ones * 0x80;
        if (stops) return at + __builtin_ctzll(stops) / 8;
    }
    return at;
}

/* All that stood before a member's value: the comma if there was one, the key, the colon and any
 * spaces. Zero matches nothing. */
typedef struct {
    Span text;
    uint64_t first_word, mask;
} Lead;

/* Of the member that scanner_next_member has just taken, from where the scanner stood before. */
Lead lead_of_member(const char *before, Value value);

/* Takes the next member if it has that lead, as most do that stand where one did in the last row.
 * Whether the text is right is then for scanner->fault to say. */
static inline bool scanner_take_led(Scanner *scanner, const Lead *lead, Value *out) {
    const char *at = scanner->at;
    size_t size = lead->text.size;
    if (!size || scanner->fault || (size_t)(scanner->end - at) < size + 8 ||
        (word_at(at) ^ lead->first_word) & lead->mask)
        return false;
    for (size_t done = 8; done < size; done += 8) {
        size_t offset = MIN(done, size - 8);
        if (word_at(at + offset) != word_at(lead->text.at + offset)) return false;
    }
    at += size;
    if ((uint8_t)*at <= ' ') return false;
    const char *quote = *at == '"' ? skip_plain(at + 1, scanner->end) : NULL;
    if (quote && *quote == '"') {
        *out = (Value){.kind = VALUE_STRING, .text = {at + 1, (size_t)(quote - at) - 1}};
        scanner->at = quote + 1;
    } else if (is_digit(*at) || *at == '-') {
        scanner->at = scan_number(scanner, at, out);
    } else {
        Value other; /* so that *out can stay in registers */
        scanner->at = scan_value(scanner, at, 0, &other);
        *out = other;
    }
    return true;
}
